"""From symptoms to defects, to the table of models, and to the headline. The results are made up."""

import json

import pytest
from samples import HOSTILE, check, failing, matrix_of, model_checks, sound_checks, tier_checks, torchvet, write_run
from support import ROOT

from torchvet.report import answers
from torchvet.report.badges import badges
from torchvet.results.symptoms import error_words

NO_CELL = "NotImplementedError: Could not run 'aten::_thnn_fused_lstm_cell' with arguments from the 'acme' backend."
ELU = [
    failing("models::test_calls[gat-training-float32]", "elu", "backward", kernel="elu_backward"),
    failing("operators::test_backward[nn.functional.selu-float32]", "selu", "backward", kernel="elu_backward"),
]
LSTM = [
    failing("models::test_calls[lstm-training-float32]", "lstm", kind="missing", message=NO_CELL),
    check(
        "leaks::test_loop[lstm]",
        "unsupported",
        f"blocked by aten::_thnn_fused_lstm_cell, which the backend refuses: {NO_CELL}",
    ),
]
LONG = [
    failing("models::test_calls[autoencoder-inference-float32]", "linear", "over=65535", kernel="addmm"),
    failing("models::test_calls[qwen2-training-float32]", "linear", "backward", "over=65535", kernel="mm"),
    failing("operators::test_pairs[sum]", "sum", "over=65535", kernel="sum"),
]


def with_failures(records):
    return list({one.id: one for one in (*sound_checks(), *records)}.values())


def listed(path, *options):
    return json.loads(torchvet("defects", path, "--json", *options).stdout)


def test_failures_of_one_cause_are_one_defect_and_the_most_harmful_comes_first(tmp_path):
    lenient = [failing(f"operators::test_errors[{name}]", name, "invalid", kind="lenient") for name in ("dot", "mm")]
    found = listed(write_run(tmp_path, records=[*lenient, *LSTM, *ELU, *LONG]))
    assert [(one["kind"], one["title"], one["models"], len(one["checks"])) for one in found] == [
        (
            "wrong",
            "linear, sum are silently wrong when a sum or a dimension has more than 65,535 elements",
            ["autoencoder", "qwen2"],
            3,
        ),
        ("wrong", "The gradient of ELU, SELU is silently wrong", ["gat"], 2),
        ("missing", "LSTM is missing", ["lstm"], 2),
        ("lenient", "dot, mm accept invalid arguments", [], 2),
    ]
    assert found[0]["workaround"] == "Split the work into parts of at most 65,535 elements."
    assert {one["backend"] for one in found} == {"acme"}


def test_other_kernels_and_errors_stay_apart(tmp_path):
    vague = "RuntimeError: The parameter is incorrect."
    records = [
        *(failing(f"operators::test_forward[{name}-float32]", name, kernel=name) for name in ("sin", "cos")),
        *(
            failing(f"operators::test_out[{name}-float32]", name, kind="raises", message=vague)
            for name in ("sin", "cos")
        ),
    ]
    assert len(listed(write_run(tmp_path, records=records))) == 4


def test_a_kernel_with_two_causes_is_in_two_defects(tmp_path):
    records = [
        failing(f"operators::test_pairs[{name}]", name, "dtype=float64") for name in ("sin", "cos", "exp", "pow")
    ]
    records.append(failing("operators::test_non_finite[pow-float32]", "pow", "non-finite"))
    assert [len(one["operators"]) for one in listed(write_run(tmp_path, records=records))] == [4, 1]


def test_errors_that_follow_from_a_wrong_shape_belong_to_it(tmp_path):
    shape = "the result has shape (3,), not (3, 3)"
    records = [
        failing("operators::test_forward[svd-float32]", "svd", effect="form", message=shape),
        failing("models::test_calls[gat-training-float32]", "svd", "backward", kind="raises", message="IndexError: 2"),
    ]
    path = write_run(tmp_path, records=with_failures(records))
    assert [(one["kind"], one["title"]) for one in listed(path)] == [("wrong", "svd is silently wrong")]
    [assessment] = matrix_of(path).assessments.values()
    assert assessment.models["gat"]["training"].status == "does not run"


def test_errors_go_by_the_kernel_that_they_name_and_follow_a_wrong_option(tmp_path):
    def raises(name, words, *conditions):
        message = f"RuntimeError: {words}"
        return failing(f"operators::test_forward[{name}-float32]", name, *conditions, kind="raises", message=message)

    memory = "Error preparing the computation: Out of memory allocating 5 bytes"
    records = [
        raises("svd", "Error while lowering: aten::svd, with three outputs", "empty"),
        raises("pinverse", "Error while lowering: aten::svd, some of them", "empty"),
        *(raises(name, f"Error while lowering: aten::{name}", "empty") for name in ("cumsum", "cumprod", "tile")),
        *(raises(name, memory) for name in ("conv1d", "mm")),
        raises("max_pool2d", "The shapes differ", "with:dilation"),
        failing("operators::test_pairs[max_pool2d]", "max_pool2d", "with:dilation", "with:ceil_mode"),
    ]
    found = listed(write_run(tmp_path, records=records))
    assert len(found) == 7 and [one["operators"] for one in found if len(one["checks"]) > 1] == [
        ["max_pool2d"],
        ["pinverse", "svd"],
    ]


def test_many_kernels_that_fail_on_one_layout_share_a_cause(tmp_path):
    names = ("sin", "cos", "exp", "log")
    records = [failing(f"operators::test_forward[{name}-float32]", name, "non-contiguous") for name in names]
    [defect] = listed(write_run(tmp_path, records=records))
    assert (defect["condition"], len(defect["operators"])) == ("on tensors that are not contiguous", 4)


def test_an_error_is_the_same_whatever_its_sizes_dtypes_and_paths():
    errors = ("bad f32[3,4] for Half in /a/b.cpp:7, at 0x1f", "bad bf16[10] for BFloat16 in C:\\c.cpp:9, at 0x2")
    assert len(set(map(error_words, errors))) == 1
    assert error_words("no aten::conv2d") != error_words("no aten::conv3d")


def test_results_of_the_first_release_are_grouped_by_their_messages(tmp_path):
    error = "RuntimeError: Value out of range (expected to be in range of [0, -1], but got {})"
    records = [
        check(
            f"operators::test_backward[{name}-float32]",
            "fail",
            f"{name}(float32[], 0) backward: it raises {error.format(number)}",
            reproducer=f"# {name}(float32[], 0) backward\nimport torch",
        )
        for number, name in enumerate(("cumsum", "gather"))
    ]
    [defect] = listed(write_run(tmp_path, records=records))
    assert (defect["kind"], defect["operators"]) == ("raises", ["cumsum", "gather"])
    assert "import torch" in defect["script"]
    assert listed(ROOT / "tests/compatibility/183ac3b/check.jsonl")


def test_the_list_is_text_and_gives_a_script_by_its_number(tmp_path):
    records = [
        failing(
            "a::x", "sin", kind="raises", message=f"encoding: none {HOSTILE}\n  1. forged", reproducer="import torch\n"
        )
    ]
    path = write_run(tmp_path, records=records)
    lines = torchvet("defects", path).stdout.splitlines()
    assert "\x1b" not in "".join(lines)
    assert sum(line.strip().startswith("1.") for line in lines) == 1
    script = torchvet("defects", path, "--script=1").stdout.splitlines()
    compile("\n".join(script).encode(), "bug.py", "exec")
    assert [line for line in script if not line.startswith("#")] == ["import torch"]
    assert "no defect 2" in torchvet("defects", path, "--script=2").stderr
    assert "not of xla" in torchvet("defects", path, "--backend=xla").stderr


def verdict(tmp_path, records, **facts):
    matrix = matrix_of(write_run(tmp_path, records=records, **facts))
    [column] = matrix.columns
    return answers.can_train(matrix, column), matrix.assessments[column], badges(matrix)["acme.svg"]


def test_a_sound_device_is_a_plain_yes(tmp_path):
    answer, assessment, badge = verdict(tmp_path, sound_checks())
    assert (answer.tone, answer.headline, assessment.tiers["mixed-precision"]) == ("good", "Yes", "earned")
    assert "exceptions" not in badge


def test_the_headline_names_what_the_models_meet_and_is_not_green(tmp_path):
    corners = [failing(f"operators::test_out[op{n}-float32]", f"op{n}") for n in range(9)]
    answer, assessment, badge = verdict(tmp_path, with_failures([*ELU, *LSTM, *LONG, *corners]))
    assert answer.tone == "doubt"
    assert all(words in answer.headline for words in ("Yes, except", "ELU", "65,535", "LSTM is missing"))
    assert "resnet" in answer.detail and "gat" not in answer.detail
    statuses = {model: [cell.status for cell in own.values()] for model, own in assessment.models.items()}
    assert statuses["gat"] == ["right", "wrong", "right"]
    assert statuses["lstm"] == ["right", "does not run", "right"]
    assert assessment.tiers["training"] == "earned with exceptions"
    assert assessment.first_tiers["training"].earned
    assert "with exceptions" in badge


def test_a_basic_check_that_no_model_needs_does_not_take_the_models_away(tmp_path):
    eye = failing("device::test_factories_fill_tensors_on_the_device", "eye")
    answer, assessment, _ = verdict(tmp_path, with_failures([eye]))
    assert answer.headline == "Yes, except: eye is silently wrong"
    assert (assessment.first_tiers["inference"].status, len(assessment.right_models("training"))) == ("not earned", 23)


def test_a_wrong_step_that_no_call_explains_spoils_every_model(tmp_path):
    step = check("training::test_gradients_accumulate_until_they_are_cleared", "fail", "weight.grad is wrong in 3")
    answer, assessment, _ = verdict(tmp_path, with_failures([step]))
    assert (answer.headline, assessment.right_models("training")) == ("No", [])
    assert len(assessment.right_models("inference")) == 23


@pytest.mark.parametrize(
    ("records", "facts", "headline"),
    [
        (
            with_failures([check("leaks::loop", "fail", "host memory: 9 bytes more with each step")]),
            {},
            "Yes, except: A leak",
        ),
        ([*tier_checks("mixed-precision"), *model_checks()[:40]], {}, "Not established"),
        (with_failures([check("models::test_calls[vit-training-float32]", "skip")]), {}, "Not established"),
        (with_failures([check("models::test_calls[vit-training-float32]", "error")]), {}, "Not established"),
        (model_checks(), {}, "Not established"),
        (with_failures([check("distributed::sum", "fail", "rank 0: AssertionError: it is 3")]), {}, "Yes, except"),
        (with_failures([check("leaks::loop", "error")]), {}, "Yes, so far"),
        (sound_checks(), {"ended": False}, "Yes, so far"),
        (sound_checks(), {"options": {"keyword": "not leaks"}}, "Yes, so far"),
        (sound_checks(), {"device_type": "cpu"}, "Not established"),
        (sound_checks(), {"capabilities": []}, "Yes, except in mixed precision"),
    ],
)
def test_the_headline_never_says_more_than_was_shown(tmp_path, records, facts, headline):
    answer, _, _ = verdict(tmp_path, records, **facts)
    assert answer.headline.startswith(headline) and answer.tone != "good"


def test_fallbacks_and_a_missing_dtype_show_in_the_table(tmp_path):
    records = [
        check("models::test_calls[vit-inference-float32]", "pass", measured={"fallbacks": ["aten::erf"]}),
        check("models::test_calls[vit-training-bfloat16]", "unsupported", "the backend has no bfloat16"),
    ]
    cells = verdict(tmp_path, with_failures(records))[1].models["vit"]
    assert cells["inference"].status == "right with CPU fallbacks"
    assert (cells["mixed-precision"].status, cells["mixed-precision"].lacks) == ("right", "the backend has no bfloat16")


def test_diff_names_new_changed_and_mended_defects(tmp_path):
    both = failing(LONG[0].id, "linear", "over=65535", kernel="addmm")
    second = failing(LONG[0].id, "relu")
    both.symptoms += second.symptoms
    both.fingerprints += second.fingerprints
    old = write_run(tmp_path / "old", records=with_failures([LONG[0], ELU[0], check(ELU[1].id, "pass"), LSTM[0]]))
    new = write_run(tmp_path / "new", records=with_failures([both, *ELU]))
    run = torchvet("diff", old, new, "--format=json")
    [column] = json.loads(run.stdout)["columns"]
    assert [(one["kind"], one["subject"]) for one in column["defects"]] == [
        ("new defect", "relu is silently wrong"),
        ("changed defect", "The gradient of ELU, SELU is silently wrong"),
        ("mended defect", "LSTM is missing"),
    ]
    [inside] = [one for one in column["changes"] if one["subject"] == both.id]
    assert (run.exit_code, inside["is_regression"], inside["old"], inside["new"]) == (1, True, "fail", "fail")
