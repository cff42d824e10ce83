"""A family runs on a card only once it has given the known answers there."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.sparse import csr_array

import gpuml
import gpuml.opencv
from gpuml.kernels._cuda.launcher import Kernel
from gpuml.models import known_answers
from gpuml.models.known_answers import FAMILIES, answers, expected_answers, mismatch
from gpuml.models.linear_model import lbfgs
from gpuml.models.preprocessing.prepared import PreparedModel
from gpuml.runtime import backend as shim
from gpuml.runtime import cards, disk_cache
from gpuml.runtime.backend import DeviceError, DeviceWarning, resolve
from tests.support import rig
from tests.support.catalogue import problem
from tests.support.requirements import require

each_family = pytest.mark.parametrize("family", FAMILIES)
X, Y = problem("LogisticRegression")


@pytest.fixture(autouse=True)
def trusted(monkeypatch, tmp_path):
    """Here nothing is trusted, and no verdict is known."""
    monkeypatch.setattr(known_answers, "_verdicts", {})
    monkeypatch.setattr(disk_cache, "user_folder", lambda: tmp_path)
    shim._warn_once.cache_clear()


@pytest.fixture
def plant(monkeypatch):
    """Let `spoil(arguments)` follow each launch of the kernels in one folder."""

    def planted(folder, spoil):
        def launch(kernel, *shape, sound=Kernel.launch, **arguments):
            sound(kernel, *shape, **arguments)
            if folder in kernel.path.parts:
                spoil(arguments)

        monkeypatch.setattr(Kernel, "launch", launch)

    return planted


def shift_outputs(arguments):
    """As a kernel that is off by a little would: no index changes, so nothing crashes."""
    for value in arguments.values():
        if isinstance(value, dict):
            shift_outputs(value)
        elif hasattr(value, "device") and value.ndim and value.dtype.kind == "f":
            value *= 1.1


def in_a_new_process():
    known_answers._verdicts.clear()


@each_family
def test_the_stored_answers_are_the_cpus(family):
    for dtype in FAMILIES[family].dtypes:
        found = answers(family, "cpu", dtype)
        assert mismatch(family, found, expected_answers(family)) is None, "run: make answers"
    assert all(np.ptp(answer) > 0 for answer in found)


def test_every_estimator_has_a_family():
    classes = [getattr(gpuml, name) for name in gpuml.ESTIMATOR_MODULES]
    assert [kind for kind in classes if not known_answers.family_of(kind())] == []
    assert known_answers.family_of(type("Own", (gpuml.SVR,), {})) == "svm"


@each_family
def test_a_sound_card_passes_quickly_without_asking_the_cpu(gpu, family, monkeypatch):
    def only_on_the_card(name, device, *rest):
        assert device != "cpu"
        return answers(name, device, *rest)

    monkeypatch.setattr(known_answers, "answers", only_on_the_card)
    rig.counters.reset()
    assert known_answers.examine(family, resolve(gpu)) is None
    # The host's time goes with these counts.
    assert rig.counters.launches < 3000
    assert rig.counters.synchronisations < 150


@pytest.mark.parametrize("family", [name for name in FAMILIES if FAMILIES[name].members])
def test_a_planted_fault_is_found(emulated, family, plant, monkeypatch):
    monkeypatch.setattr(lbfgs, "_MAX_TRIALS", 5)  # With wrong gradients, every trial fails.
    plant("kernels", shift_outputs)
    with pytest.raises(DeviceError, match=f"the '{family}' models fail.*gpuml check"):
        known_answers.resolve_for(type(FAMILIES[family].members[0], (), {}), "cuda")


def test_a_fault_of_the_sparse_kernels_bars_only_sparse_input(emulated, plant):
    plant("sparse", shift_outputs)
    model = gpuml.NearestNeighbors(device="cuda").fit(X)
    with pytest.raises(DeviceError, match="the 'sparse' models fail"):
        model.fit(csr_array(X))


def test_the_problems_reach_the_kernels(emulated, monkeypatch):
    """docs/gpu.md names the exceptions. The tensor-core filter has a test of its own."""
    reached, takes_products, sound = set(), set(), Kernel.launch

    def launch(kernel, *shape, **arguments):
        reached.add((kernel.path, kernel.name))
        if "function" in arguments:
            takes_products.add(arguments["function"]["has_centre"])
        sound(kernel, *shape, **arguments)

    monkeypatch.setattr(Kernel, "launch", launch)
    for family in FAMILIES:
        answers(family, "cuda", np.float32)
    heading = re.compile(r"^KERNEL\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)", re.MULTILINE)
    missed = {
        name
        for path in Path(gpuml.__file__).parent.rglob("*.cu")
        for name in heading.findall(path.read_text())
        if (path, name) not in reached
    }
    assert missed == {"add_permutation_losses", "pack_halves", "filter_halves"}
    assert takes_products == {False, True}


def test_nan_is_a_wrong_answer():
    assert mismatch("pca", [np.array([1, np.nan])], [[1, 2]]) == "nan for 2"


def test_auto_gives_up_only_the_wrong_family(emulated, plant):
    plant("sgd", shift_outputs)
    expected = (
        gpuml.SVMSGDClassifier(random_state=0, device="cpu").fit(X, Y > 0).decision_function(X)
    )
    with pytest.warns(DeviceWarning, match="'svm-sgd' models fail") as caught:
        found = (
            gpuml.SVMSGDClassifier(random_state=0, device="auto").fit(X, Y > 0).decision_function(X)
        )
    assert len(caught) == 1
    np.testing.assert_array_equal(found, expected)
    assert known_answers.resolve_for(gpuml.KMeans, "auto").name == "cuda:0"
    prepared = PreparedModel(gpuml.SVMSGDClassifier(random_state=0), device="auto")
    assert prepared.fit(X, Y > 0).score(X, Y > 0) > 0.9


def test_every_way_in_is_checked(emulated, tmp_path):
    with gpuml.use_device("cpu"):
        gpuml.save(gpuml.LogisticRegression().fit(X, Y), tmp_path / "model.gpuml")
        packed = gpuml.compress_image(X, 1)
    for family in FAMILIES:
        known_answers.store(family, cards.identity(0), "1 for 2")
    depth = np.full((1, 8, 8), 2000)
    for call in (
        lambda: gpuml.load(tmp_path / "model.gpuml").predict(X),
        lambda: gpuml.DepthForest().fit(depth, depth // 2000),
        lambda: gpuml.compress_image(X),
        lambda: gpuml.inpaint_image(X, X > 2),
        packed.reconstruct,
        lambda: gpuml.opencv.RTrees_create().train(X.astype("f"), 0, Y.astype("i")),
    ):
        with pytest.raises(DeviceError, match="known-answer test"):
            call()


def test_the_verdict_is_kept_for_one_card_and_driver(emulated, monkeypatch, tmp_path):
    def launches():
        in_a_new_process()
        emulated.counters.reset()
        assert known_answers.resolve_for(gpuml.NearestNeighbors, "auto").name == "cuda:0"
        return emulated.counters.launches

    assert launches() > 0
    assert launches() == 0
    for path in tmp_path.rglob("*.gpuml-cache"):
        path.write_bytes(path.read_bytes()[:9])
    assert launches() > 0
    monkeypatch.setenv("CUPY_TF32", "0")
    assert launches() > 0
    upgraded = cards.identity(0) | {"driver": "999"}
    monkeypatch.setattr(cards, "identity", lambda index: upgraded)
    assert launches() > 0
    monkeypatch.setattr(disk_cache, "user_folder", lambda: None)
    assert launches() > 0


def test_a_crash_is_a_fault_of_this_process_alone(emulated, plant, monkeypatch):
    sound = Kernel.launch
    plant("knn", lambda _: {}.popitem())
    with pytest.raises(DeviceError, match="KeyError"):
        gpuml.NearestNeighbors().fit(X)
    monkeypatch.setattr(Kernel, "launch", sound)
    in_a_new_process()
    assert known_answers.resolve_for(gpuml.NearestNeighbors, "cuda").name == "cuda:0"


def test_a_full_card_is_tried_again(emulated):
    cuda, emulated.card.memory_bytes = emulated.cupy.cuda, 0
    with cuda.using_allocator(cuda.MemoryPool().malloc), pytest.raises(DeviceError, match="full"):
        known_answers.resolve_for(gpuml.KMeans, "cuda")
    emulated.card.memory_bytes = 2**30
    with gpuml.use_memory_budget(1):  # It is the caller's, and not the test's.
        assert known_answers.resolve_for(gpuml.KMeans, "cuda").name == "cuda:0"


def test_a_library_out_of_memory_is_no_verdict(emulated, plant, monkeypatch):
    def run_out(arguments):
        raise RuntimeError("CUBLAS_STATUS_ALLOC_FAILED")

    sound = Kernel.launch
    plant("knn", run_out)
    with pytest.raises(DeviceError, match="full"):
        gpuml.NearestNeighbors().fit(X)
    monkeypatch.setattr(Kernel, "launch", sound)
    assert known_answers.resolve_for(gpuml.NearestNeighbors, "cuda").name == "cuda:0"


@pytest.mark.parametrize("family", ["gaussian", "logistic", "pca", "images"])
def test_libraries_that_round_otherwise_pass(emulated, monkeypatch, family):
    """cuBLAS sums in another order than NumPy, and cuSOLVER's eigenvectors may have either sign."""
    from tests.support.rig import cublas, cusolver

    random, operand, syevd, calls = np.random.default_rng(0), cublas._operand, cusolver._syevd, []

    def rounded(*arguments):
        calls.append(matrix := operand(*arguments))
        return matrix * (1 + np.finfo(matrix.dtype).eps * random.integers(-8, 9, matrix.shape))

    def flipped(dtype, uplo, n, A, lda, W, info):
        syevd(dtype, uplo, n, A, lda, W, info)
        cusolver.matrix_at(A, dtype, n, n, lda)[...] *= random.choice([-1, 1], n)

    monkeypatch.setattr(cublas, "_operand", rounded)
    monkeypatch.setattr(cusolver, "_syevd", flipped)
    for dtype in FAMILIES[family].dtypes:
        assert mismatch(family, answers(family, "cuda", dtype), expected_answers(family)) is None
    assert calls


def test_stale_answers_do_not_condemn_a_card(emulated, monkeypatch):
    monkeypatch.setattr(known_answers, "expected_answers", lambda family: [[0.0]])
    assert known_answers.resolve_for(gpuml.KMeans, "cuda").name == "cuda:0"


def test_the_only_cpu_kernels_needed_are_the_steps_that_stay_on_the_host(tmp_path):
    """Those are the entropy coder of images, and the layout of trees for SHAP."""
    require(rig.missing_tool())
    script = (
        "from gpuml.models import known_answers as k\n"
        "assert not any(k.examine(family, k.resolve('cuda')) for family in k.FAMILIES)"
    )
    caches = {"NUMBA_CACHE_DIR": str(tmp_path / "numba"), "XDG_CACHE_HOME": str(tmp_path)}
    subprocess.run([sys.executable, "-c", script], env=rig.environment() | caches, check=True)
    compiled = {path.name.split("-")[0] for path in (tmp_path / "numba").rglob("*.gpuml-cache")}
    assert compiled == {"code_plane", "_describe_edges", "_trace"}
