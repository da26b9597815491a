import json
import sys
from importlib import import_module, metadata
from types import ModuleType, SimpleNamespace

import pytest


@pytest.fixture(scope="session")
def sdk():
    """The real SageMaker SDK's serializers and deserializers, and no other part of it.

    It is installed without its dependencies, which pin old libraries. The package's `__init__` and `utils`
    import AWS's client, so empty modules take their place, and nothing that could reach AWS is ever loaded.
    """
    try:
        folder = metadata.distribution("sagemaker").locate_file("sagemaker")
    except metadata.PackageNotFoundError:
        pytest.skip("needs the SDK, which `make test` installs")
    package, utils = ModuleType("sagemaker"), ModuleType("sagemaker.utils")
    package.__path__ = [str(folder)]
    utils.DeferredError = ImportError  # used only if SciPy or pandas is missing
    with pytest.MonkeyPatch.context() as patch:
        for name, module in {"sagemaker": package, "sagemaker.utils": utils}.items():
            patch.setitem(sys.modules, name, module)
        for name in "boto3", "botocore":
            patch.setitem(sys.modules, name, None)  # which makes importing it an error
        parts = ("base_serializers", "base_deserializers", "serializer_utils")
        modules = [import_module(f"sagemaker.{part}") for part in parts]
    return SimpleNamespace(**{name: value for module in modules for name, value in vars(module).items()})


class Job:
    """A training job's folder."""

    def __init__(self, root):
        self.root = root

    def write(self, name, content):
        path = self.root / "input" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())

    def configure(self, name, **settings):
        self.write(f"config/{name}.json", json.dumps(settings))

    def write_csv(self, name, features, labels):
        rows = zip(labels.tolist(), features.tolist(), strict=True)
        self.write(f"data/{name}", "".join(",".join(map(repr, [label, *row])) + "\n" for label, row in rows))

    def train(self, **hyperparameters):
        """The exit status. Values are written as strings, as the platform writes them."""
        from nearkin.cli import run

        given = {"k": 5, "sample_size": 100_000, "predictor_type": "classifier"} | hyperparameters
        self.configure("hyperparameters", **{key: str(given[key]) for key in given if given[key] is not None})
        return run(["sagemaker", "train", "--root", str(self.root)])

    @property
    def model_file(self):
        return self.root / "model" / "knn.model"

    @property
    def failure(self):
        return (self.root / "output" / "failure").read_text()


@pytest.fixture(scope="session")
def new_job(tmp_path_factory):
    return lambda: Job(tmp_path_factory.mktemp("job"))


@pytest.fixture
def job(new_job):
    return new_job()
