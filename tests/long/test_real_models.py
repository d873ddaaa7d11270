"""Real models and single calls in the bench, and the speed that `predict` gives from them."""

import json

from torchvet.bench.samples import SAMPLES

# It takes this long at each wait, which is far longer than the calls of a tiny model.
SLOW = "def synchronize(self, *outputs): __import__('time').sleep(0.004)"
JOB = """
import torch, torchvet

def build():
    return torchvet.Workload(torch.nn.Linear(8, 8), [torch.ones(4, 8)], lambda model, x: model(x).sum())
"""


def test_every_family_of_calls_is_timed_and_predict_adds_them_up(project):
    run = project.torchvet(
        "bench", "--backend", project.adapter(SLOW), "--workload=calls", "--budget=25", "--out=out.jsonl"
    )
    [record] = run.records("bench")
    assert run.status == 0 and {one["work"][2] for one in record["timed_calls"]} == {
        one.kind for one in SAMPLES.values()
    }
    project.write("job.py", JOB)
    [row] = json.loads(project.torchvet("predict", "job.py:build", "out.jsonl", "--json").output)
    assert row["step_seconds"] >= 0.004 and row["speedup_low"] < row["speedup"] < row["speedup_high"]
    assert row["verdict"] == "unknown" and "any whole model in float32" in row["unmeasured"]


def test_generation_is_counted_in_new_tokens_and_has_a_first_one(project):
    options = "--workload=distilgpt2", "--mode=inference", "--sizes=1", "--out=out.jsonl"
    run = project.torchvet("bench", "--backend=cpu", *options)
    [record] = run.records("bench")
    assert (record["unit"], record["batch_size"], record["length"]) == ("new tokens", 2, 32), run.output
    assert record["first_token_seconds"] > 0 and "a batch of 2 prompts of 32 tokens; the first token" in run.output


def test_the_cache_gives_the_logits_of_one_pass_over_all_tokens():
    import torch

    from torchvet.workloads.loader import build

    job = build("distilgpt2", 1)
    [batch] = job.val_data
    with torch.no_grad():
        logits = job.model(torch.cat(batch, 1)).logits[:, batch.prompt.shape[1] - 1 :]
        torch.testing.assert_close(job.loss(job.model, batch), logits.amax(-1).mean())


def test_a_crash_in_one_family_is_named_and_fails_the_bench(project):
    adapter = project.adapter("def synchronize(self, *outputs): [segfault() for one in outputs if one.shape == (96,)]")
    run = project.torchvet("bench", "--backend", adapter, "--workload=calls", "--budget=12", "--out=out.jsonl")
    assert run.status == 1 and "Not timed in float32: thin (crash)" in run.output, run.output
