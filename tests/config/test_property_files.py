import tracemalloc
from pathlib import Path

import pytest

from recbole_carca import InputError
from recbole_carca.config.loader import load_config
from recbole_carca.config.property_files import read_property_file
from tests.support import run_command

# 9 ** 9 values when expanded.
ALIAS_LEVELS = ["&a0 [x]", *(f"&a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 10))]
NESTED_ALIASES = f"[{', '.join(ALIAS_LEVELS)}]"
OVERSIZED_VALUES = {
    "aliases": (NESTED_ALIASES, "limit is 100,000"),
    "lists": ("[" * 5000 + "]" * 5000, "limit is 32 levels"),
    "mappings": ("{a: " * 40 + "1" + "}" * 40, "limit is 32 levels"),
    "alias_chain": (f"[&a0 x, {', '.join(f'&a{n + 1} [*a{n}]' for n in range(1500))}]", "limit is 32 levels"),
}


@pytest.mark.parametrize("name", OVERSIZED_VALUES)
def test_oversized_value_is_rejected_in_file_and_on_command_line(name, capsys):
    value, message = OVERSIZED_VALUES[name]
    Path("large.yaml").write_text(f"topk: {value}")
    for argument in ("--config_files=large.yaml", f"--topk={value}"):
        assert run_command("train", argument) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize("text", [f"topk: {NESTED_ALIASES}", f"? {NESTED_ALIASES}\n: 1", "topk: &a [*a]"])
def test_aliases_are_rejected_before_expansion(text):
    Path("large.yaml").write_text(text)
    tracemalloc.start()
    try:
        with pytest.raises(InputError):
            read_property_file("large.yaml")
        assert tracemalloc.get_traced_memory()[1] < 2**22
    finally:
        tracemalloc.stop()


def test_dotted_key_and_extends_chain_have_depth_limit():
    for index in range(40):
        Path(f"{index}.yaml").write_text(f"extends: {index + 1}.yaml")
    for arguments in ({"config_file_list": ["0.yaml"]}, {"config_dict": {"topk" + ".a" * 5000: 1}}):
        with pytest.raises(InputError, match="limit is 32 levels"):
            load_config(**arguments)


def test_anchors_and_aliases_are_resolved():
    Path("mine.yaml").write_text("context_fields: &fields [a, b]\nrequest_fields: *fields\nseed: &s 7\neval_seed: *s")
    config = load_config(config_file_list=["mine.yaml"])
    assert config.features.request_fields == ("a", "b") and config.evaluation.eval_seed == 7
