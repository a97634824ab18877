"""The site's reference pages, written from the docstrings, and the links that lead to them."""

import ast
import doctest
import inspect
import itertools
import re
import textwrap
from collections.abc import Iterator
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import griffe

import imfuse

PARTS = {
    "fusion": "Fusing studies",
    "interval": "Interval data",
    "modular": "Cut posteriors",
    "support": "Tables, data sets and errors",
}
# Arguments that mean the same everywhere, so that a docstring need not repeat them.
COMMON = {
    "ax": "The Matplotlib axes to draw on. By default, new ones.",
    "covers": '`"parameter"` for the true value, or `"set"` for all that the bounds allow.',
    "draws": "How many draws to make, as for `cut`.",
    "level": "The level of each interval or region, such as 0.95.",
    "max_steps": "The most steps that a stage's chains take before it gives up.",
    "n_jobs": "The number of processes; -1 uses every core. The result does not depend on it.",
    "progress": "Whether work that takes over two seconds shows a progress bar.",
    "rng": "A seed or a NumPy Generator, to make the result repeatable.",
    "style": "Options for Matplotlib's line, such as `color`.",
    "variance": '`"jackknife"`, or `"taylor"` for the errors and degrees of freedom of `svyglm`.',
}
EXAMPLES = itertools.count()


@cache
def public_names() -> dict[str, Any]:
    """Everything that `import imfuse` offers, in the order of the chapters."""
    names = {name: getattr(imfuse, name) for name in imfuse.__all__ if name != "datasets"}
    names |= {f"datasets.{n}": getattr(imfuse.datasets, n) for n in imfuse.datasets.__all__}
    return dict(sorted(names.items(), key=lambda item: chapter(item[1])))


def chapter(thing: Any) -> str:
    """The notebook that defines `thing`, such as fusion/01_contour.ipynb."""
    source = Path(inspect.getfile(inspect.unwrap(thing))).read_text(encoding="utf-8")
    return re.findall(r"File to edit: .*?nbs/(\S+\.ipynb)", source)[0]


def members(thing: Any) -> dict[str, Any]:
    """A class's public methods and properties, but for those that a public parent documents."""
    found: dict[str, Any] = {}
    for owner in thing.__mro__ if inspect.isclass(thing) else []:
        if owner is not thing and owner in public_names().values():
            break
        for name, member in vars(owner).items() if owner.__module__.startswith("imfuse") else []:
            kinds = classmethod | staticmethod | property | cached_property
            if not name.startswith("_") and (
                inspect.isfunction(member) or isinstance(member, kinds)
            ):
                found.setdefault(name, getattr(thing, name))
    return found


@cache
def addresses() -> dict[str, str]:
    """Where each public name and method is documented."""
    found = {}
    for name, thing in public_names().items():
        found[name] = f"/guide/{page_of(name)}"
        found |= {f"{name}.{key}": f"{found[name]}#{key}" for key in members(thing)}
    return found


def page_of(name: str) -> str:
    """A name's page, which a function shares with a class that differs only by case."""
    return f"reference/{name.replace('.', '-').lower()}.qmd"


def link_names(markdown: str) -> str:
    """Link each public name in backticks, outside code blocks, headings and links."""

    def link(found: re.Match[str]) -> str:
        address = addresses().get(found["name"] or "")
        return f"[{found[0]}]({address})" if address else found[0]

    skipped = r"^```(?s:.*?)^```|^#.*$|\[[^\]\n]*\]\(|"
    code = r"`(?:(?:imf\.)?(?P<name>[\w.]+)(?:\([^`\n]*\))?|[^`\n]*)`"
    return re.sub(skipped + code, link, markdown, flags=re.M)


def parameters(thing: Any) -> list[inspect.Parameter]:
    """The arguments that a user may pass. Results are returned, and never constructed."""
    text = inspect.getdoc(thing) or ""
    if inspect.isclass(thing) and "Parameters\n" not in text or not callable(thing):
        return []
    whole = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
    return [p for p in whole.parameters.values() if not re.match("self$|_", p.name)]


def unexplained(thing: Any) -> list[str]:
    """The arguments that a docstring neither lists nor mentions as code."""
    text = inspect.getdoc(thing) or ""
    named = " ".join(re.findall(r"`[^`]+`|^[*\w, ]+(?= :|$)", text, re.M))
    return [p.name for p in parameters(thing) if not re.search(rf"\b{p.name}\b", named)]


def signature(name: str, thing: Any) -> str:
    """The call as a user writes it: no annotations, which the text explains better."""
    bare = [p.replace(annotation=p.empty) for p in parameters(thing)]
    return f"{name}{inspect.Signature(bare)}"


def link_types(text: str) -> str:
    """Link each public class that a type, or its description, names."""
    return re.sub(
        r"(?<![\w.])[A-Z]\w+",
        lambda word: f"[{word[0]}]({at})" if (at := addresses().get(word[0])) else word[0],
        text,
    )


def returned(thing: Any) -> str:
    """The type that a function returns, as its annotation has it."""
    function = getattr(thing, "fget", None) or getattr(thing, "func", thing)
    if not inspect.isroutine(function):
        return ""
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(function))).body
    annotation = ast.unparse(definition.returns).strip("'")
    owner = getattr(function, "__qualname__", "").partition(".")[0]
    plain = {
        "Self": owner,
        "AnyArray": "array",
        "Array": "array",
        "pd.": "",
        "Promise": "str",
        " | ": " or ",
    }
    for old, new in plain.items():
        annotation = annotation.replace(old, new)
    return "" if annotation in ("Any", "None") or annotation.startswith("_") else annotation


def example_text(session: str) -> str:
    """An example as plain code. A style sheet adds its output, which is therefore never copied."""
    name, code, rules = f"example-{next(EXAMPLES)}", "", ""
    for step in doctest.DocTestParser().get_examples(session):
        code += step.source
        if step.want:
            output = "".join(c if c.isalnum() else f"\\{ord(c):06x} " for c in step.want.rstrip())
            rules += f'#{name}-{len(code.splitlines())}::after {{ content: "{output}"; }}\n'
    return f"```{{#{name} .python .imf-example}}\n{code}```\n\n<style>\n{rules}</style>"


def section_text(section: Any) -> str:
    """One section of a NumPy-style docstring, as Markdown."""
    kind, value = section.kind.value, section.value
    if kind == "text":
        return str(value)
    if kind == "admonition":
        return f"**{section.title}**\n\n{value.description}"
    if kind == "examples":
        prose = [text for k, text in value if k.value != "examples"]
        session = "\n".join(text for k, text in value if k.value == "examples")
        return "\n\n".join(["**Example**", *prose, example_text(session)])
    lines, previous = [f"**{kind.capitalize()}**"], None
    terms: list[tuple[list[str], Any]] = []
    for item in value:  # `a, b : array` arrives as two items with one description
        if previous != (item.annotation, item.description):
            terms.append(([], item))
        terms[-1][0].extend([f"`{item.name}`"] if getattr(item, "name", "") else [])
        previous = item.annotation, item.description
    for names, item in terms:
        term = " · ".join(filter(None, [", ".join(names), link_types(str(item.annotation or ""))]))
        meaning = item.description.replace("\n", "\n    ")
        lines.append(f"{term}\n:   {meaning}" if meaning else term)
    return "\n\n".join(lines)


def entry(name: str, thing: Any) -> str:
    """The call and the documentation of one name."""
    docstring = griffe.Docstring(inspect.getdoc(thing) or "")
    sections = docstring.parse("numpy", warnings=False, trim_doctest_flags=True)
    parts = [link_names(section_text(section)) for section in sections]
    more = [f"`{key}`\n:   {COMMON[key]}" for key in unexplained(thing) if key in COMMON]
    if (kind := returned(thing)) and "Returns\n" not in docstring.value:
        more.append(f"**Returns** {link_types(kind)}")
    closing = [n for n, text in enumerate(parts) if text.startswith(("**Returns", "**Example"))]
    at = min(closing, default=len(parts))
    parts[at:at] = more
    if parameters(thing) or inspect.isroutine(thing) and callable(thing):
        parts.insert(0, f"```{{.python .code-overflow-wrap}}\n{signature(name, thing)}\n```")
    return "\n\n".join(parts)


def page(names: list[str]) -> str:
    """The page of a name, or of a function and the class that it returns, with any members."""
    parts = [f"---\ntitle: {names[0]}\nbody-classes: imf-entry\n---"]
    for name in names:
        thing = public_names()[name]
        parts += [f"## {name}"] * (name != names[0]) + [entry(name, thing)]
        parents = [n for n, c in public_names().items() if c in getattr(thing, "__mro__", ())[1:]]
        if parents and "all the methods" not in inspect.getdoc(thing):
            parts.append(link_names(f"It also has every method of `{'` and `'.join(parents)}`."))
        parts.append(f"[The chapter that develops it](/guide/{chapter(thing)})")
        for key, member in members(thing).items():
            parts += [f"## {key} {{#{key}}}", entry(f"{name}.{key}", member)]
    return "\n\n".join(parts) + "\n"


def api_pages() -> Iterator[tuple[str, str]]:
    """Each reference page's path and text: one a name, and the list of them all."""
    index = [
        "---\ntitle: Reference\norder: 0\nsearch: false\n"
        "description: Every public name. After `import imfuse as imf`, each is `imf.<name>`.\n---"
    ]
    for part, title in PARTS.items():
        index.append(f"\n## {title}\n\n| Name | What it is |\n|--|-----|")
        for name, thing in public_names().items():
            if chapter(thing).startswith(part):
                sharing = [other for other in public_names() if page_of(other) == page_of(name)]
                yield page_of(name), page(sorted(sharing, reverse=True))
                summary = (inspect.getdoc(thing) or "").split("\n")[0].replace("|", "&#124;")
                index.append(f"| [`{name}`]({addresses()[name]}) | {summary} |")
    yield "reference/index.qmd", "\n".join(index) + "\n"
