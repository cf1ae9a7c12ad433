import pytest


def pytest_configure(config):
    config.addinivalue_line("markers", "cuda: needs a GPU and onnxruntime-gpu")


def pytest_runtest_setup(item):
    """Without a GPU these tests are skipped, unless `-m cuda` has asked for them: then they fail."""
    if item.get_closest_marker("cuda"):
        from netc.runtime.backend.engine import Engine
        from netc.spec.support.errors import NetcError

        try:
            Engine("cuda").require_device()
        except NetcError as error:
            if item.config.option.markexpr == "cuda":
                pytest.exit(str(error), 1)
            pytest.skip(error.message)
