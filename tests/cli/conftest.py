import json
from dataclasses import dataclass
from pathlib import Path

import onnx
import pytest

from pliant._cli import main


@dataclass
class Finished:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)

    @property
    def words(self):
        """The output, however it was wrapped and aligned."""
        return " ".join(self.out.split())


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs a command in a scratch folder, at 80 columns, and checks its exit status."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "80")
    monkeypatch.delenv("FORCE_COLOR", raising=False)

    def run(command, *more, status=0):
        try:
            code = main([*command.split(), *map(str, more)])
        except SystemExit as stop:
            code = stop.code
        finished = Finished(code, *capsys.readouterr())
        assert finished.status == status, finished.err
        return finished

    return run


@pytest.fixture
def write_model(cli):
    """Saves a graph in ONNX's text syntax as model.onnx. A node is named after its result."""

    def write(text, **save_options):
        model = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21]> {text}')
        for node in model.graph.node:
            node.name = f"/{node.output[0]}"
        onnx.save(model, Path("model.onnx"), **save_options)

    return write
