from pathlib import Path

import pytest
from support import needs_sim

pytest.importorskip("transformers")


@needs_sim
@pytest.mark.parametrize("profile", ["exact", "dml"])
def test_training_resuming_generating_and_pipelines_agree_with_the_cpu(project, profile):
    environment = {"TORCHVET_SIM_PROFILE": profile, "HF_HUB_OFFLINE": "1"}
    run = project.python(Path(__file__).with_name("in_transformers.py"), "sim", env=environment)
    assert run.status == 0 and "all agree" in run.output, run.output


@pytest.mark.parametrize("backend", [pytest.param("sim", marks=needs_sim), "lazy"])
def test_a_loaded_model_is_moved_and_saved_under_exec(project, backend):
    project.write(
        "train.py",
        """
import safetensors.torch, torch, transformers

config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
transformers.GPT2LMHeadModel(config).save_pretrained("start")
model = transformers.AutoModelForCausalLM.from_pretrained("start").cuda().train()
print("it is on", model.device.type)
model.save_pretrained("end")
safetensors.torch.save_file({"head": model.lm_head.weight.detach()}, "head.safetensors")
saved = transformers.AutoModelForCausalLM.from_pretrained("end").lm_head.weight
assert saved.equal(model.lm_head.weight.cpu()) and saved.equal(safetensors.torch.load_file("head.safetensors")["head"])
""",
    )
    run = project.torchvet("exec", f"--backend={backend}", "--", "train.py", env={"HF_HUB_OFFLINE": "1"})
    assert run.status == 0 and f"it is on {backend}" in run.output, run.output


def test_the_doctor_keeps_a_tokenizers_vocabulary_from_the_users_folder(project):
    project.write(
        "train.py",
        "import os, tokenizers, torch",
        "os.mkdir('saved')",
        "tokenizers.models.WordPiece({'a': 0}, unk_token='a').save('saved', name=None)",
        "assert open('saved/vocab.txt').read().split() == ['a']",
        "torch.ones(1, requires_grad=True).cuda().sum().backward()",
    )
    run = project.torchvet("doctor", "--backend=cpu", "--", "train.py")
    assert "No findings" in run.output and not (project.folder / "saved").exists(), run.output


def test_the_inference_of_a_decoder_in_a_folder_is_generation(tmp_path):
    import torch
    import transformers

    from torchvet.workloads.loader import build

    config = transformers.GPT2Config(vocab_size=16, n_embd=8, n_layer=1, n_head=2, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    job = build(f"hf:{tmp_path}", 1)
    [batch] = job.val_data
    logits = job.model(torch.cat(batch, 1)).logits[:, batch.prompt.shape[1] - 1 :]
    torch.testing.assert_close(job.loss(job.model, batch), logits.amax(-1).mean())
