from . import datasets as datasets
from .fusion.calibration import Calibration as Calibration, calibration as calibration
from .fusion.contours import Contour as Contour, VectorContour as VectorContour
from .fusion.fusing import Fused as Fused, fuse as fuse, pool as pool
from .fusion.heterogeneity import RandomEffects as RandomEffects, random_effects as random_effects
from .fusion.moderators import MetaRegression as MetaRegression, meta_regression as meta_regression
from .fusion.pvalues import combine_pvalues as combine_pvalues
from .fusion.regions import Region as Region
from .fusion.studies import Studies as Studies
from .interval.brackets import brackets as brackets, heaping as heaping
from .interval.collection import CollectionRegion as CollectionRegion, collection_region as collection_region
from .interval.fits import IntervalFit as IntervalFit
from .interval.models import IntervalGLM as IntervalGLM
from .interval.multinomial import CoarseFit as CoarseFit, CoarseMNLogit as CoarseMNLogit
from .interval.zonotopes import Zonotope as Zonotope, mle_equivalent as mle_equivalent
from .modular.alternatives import UnbiasedCut as UnbiasedCut, laplace_cut as laplace_cut, unbiased_cut as unbiased_cut
from .modular.cut import cut as cut, feedback as feedback, joint as joint, plug_in as plug_in
from .modular.density.priors import flat as flat
from .modular.evidence import CutEvidence as CutEvidence, should_cut as should_cut
from .modular.module import Module as Module
from .modular.posterior import Posterior as Posterior, PredictiveCheck as PredictiveCheck, plot_posteriors as plot_posteriors
from .modular.semi_modular import SemiModularPath as SemiModularPath, semi_modular as semi_modular
from .modular.two_step import TwoStep as TwoStep, posterior_bootstrap as posterior_bootstrap, two_step as two_step
from .support.errors import ConflictWarning as ConflictWarning, ConvergenceError as ConvergenceError
from .support.publishing import Table as Table, table as table
