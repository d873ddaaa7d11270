"""torch-opencl: any OpenCL driver, PoCL's on the CPU included. It is an early backend, with few operators."""

import torchvet


class OpenCl(torchvet.Backend):
    name = "opencl"
    install = "needs an OpenCL driver; then: pip install torch-opencl==0.1.0.dev23 torch==2.10.0"
    packages = ("torch-opencl",)

    def load(self) -> None:
        import torch
        import torch_opencl

        # Importing it registers nothing. torch calls this by itself, unless autoloading is off.
        if not hasattr(torch, "opencl"):
            torch_opencl._autoload()
