"""With `--backend all`, a backend that is broken or wrong fails the run."""

import re

from support import ADAPTER, CORE_CHECK, install_plugin, needs_sim, report_of

ADDS_WRONGLY = """
import torchvet

class Bad(torchvet.Backend):
    name, device_type = "bad", "sim"

    def load(self):
        from torchvet import sim
        from torchvet.sim.faults import kit

        sim.load()
        kit.wrap_operator("add")(lambda original, *args, **kwargs: original(*args, **kwargs) * 2)
"""


@needs_sim
def test_only_an_absent_backend_is_passed_over(project):
    loads = {
        "absent": "import no_such_package",
        "dying": "__import__('os')._exit(3)",
        "raising": "raise OSError('bad ELF')",
    }
    for name, body in loads.items():
        project.write(f"{name}_vet.py", ADAPTER.replace("acme", name) + f"    def load(self): {body}")
    project.write("bad_vet.py", ADDS_WRONGLY)
    project.write("acme_vet.py", ADAPTER + "    def device_count(self): return 2")
    project.write("unreadable_vet.py", "raise OSError('bad ELF')")
    names = (*loads, "bad", "acme", "unreadable")
    install_plugin(project, **{"torchvet.backends": "\n".join(f"{name} = {name}_vet" for name in names)})
    run = project.vet("all", CORE_CHECK)
    problems = {one["backend"]: one["problem"] for one in run.records("backend") if not one["available"]}
    assert problems == {
        "dying": "broken",
        "raising": "broken",
        "unreadable": "broken",
        "bad:0": "wrong",
        "bad:1": "wrong",
    }
    checked = {record["backend"] for record in run.records("check")}
    assert {"cpu", "lazy", "acme:0", "acme:1"} <= checked and not any(name.startswith("sim") for name in checked)
    assert run.status == 1 and re.search(r"Not available here: .*\babsent\b", run.output)
    assert "It gives wrong results: a tiny computation gave" in report_of(project)
