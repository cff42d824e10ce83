"""A drop-in for `cv2.ml`: `import gpuml.opencv as ml`.

It has every class, method and constant of OpenCV 4's module, and does not need OpenCV. Each class
says how it differs from cv2's.
"""

from types import ModuleType as _Module

from gpuml.opencv.ann_mlp import ANN_MLP as ANN_MLP
from gpuml.opencv.constants import *  # noqa: F403
from gpuml.opencv.gaussians import EM as EM
from gpuml.opencv.gaussians import NormalBayesClassifier as NormalBayesClassifier
from gpuml.opencv.k_nearest import KNearest as KNearest
from gpuml.opencv.linear import SVMSGD as SVMSGD
from gpuml.opencv.linear import LogisticRegression as LogisticRegression
from gpuml.opencv.param_grid import ParamGrid as ParamGrid
from gpuml.opencv.seeds import setRNGSeed as setRNGSeed
from gpuml.opencv.stat_model import StatModel as StatModel
from gpuml.opencv.svm import SVM as SVM
from gpuml.opencv.train_data import TrainData as TrainData
from gpuml.opencv.trees import Boost as Boost
from gpuml.opencv.trees import DTrees as DTrees
from gpuml.opencv.trees import RTrees as RTrees

ANN_MLP_create, ANN_MLP_load = ANN_MLP.create, ANN_MLP.load
Boost_create, Boost_load = Boost.create, Boost.load
DTrees_create, DTrees_load = DTrees.create, DTrees.load
EM_create, EM_load = EM.create, EM.load
KNearest_create, KNearest_load = KNearest.create, KNearest.load
LogisticRegression_create, LogisticRegression_load = (
    LogisticRegression.create,
    LogisticRegression.load,
)
NormalBayesClassifier_create, NormalBayesClassifier_load = (
    NormalBayesClassifier.create,
    NormalBayesClassifier.load,
)
RTrees_create, RTrees_load = RTrees.create, RTrees.load
SVM_create, SVM_load = SVM.create, SVM.load
SVMSGD_create, SVMSGD_load = SVMSGD.create, SVMSGD.load
ParamGrid_create, SVM_getDefaultGridPtr = ParamGrid.create, SVM.getDefaultGridPtr
TrainData_create, TrainData_loadFromCSV = TrainData.create, TrainData.loadFromCSV
TrainData_getSubMatrix, TrainData_getSubVector = TrainData.getSubMatrix, TrainData.getSubVector

# Without the submodules, whose names (`svm`, `samples`) are those of a program's variables.
__all__ = [
    name for name, value in globals().items() if name[0] != "_" and not isinstance(value, _Module)
]
