"""The public names are released. One may be added here, and none may go."""

import importlib

import pytest

import torchport

PUBLIC = {
    "torchport": "TorchportError activate get_findings",
    "torchport.cli": "main",
    "torchport.drivers.hip.translation": "translate",
    "torchport.pytest_plugin": "pytest_addoption pytest_load_initial_conftests pytest_report_header",
    "torchport.source.hipify_python": "CurrentState GeneratedFileCleaner HipifyResult InputError "
    "get_hip_file_path hipify is_out_of_place matched_files_iter",
    "torchport.testing": "has requires runs_on skip_on xfail_on",
}


@pytest.mark.parametrize("name", PUBLIC)
def test_the_names_of_a_public_module(name):
    module = importlib.import_module(name)
    assert module.__all__ == PUBLIC[name].split()
    assert all(callable(getattr(module, each)) for each in module.__all__)
    assert module is torchport or f"`{name.removeprefix('torchport.')}`" in torchport.__doc__
