"""torchvulkan: any Vulkan driver, Mesa's software one included."""

from typing import Literal

import torchvet
from torchvet.capabilities import FallbackWatch, watch_warnings


class Vulkan(torchvet.Backend):
    name = "vulkan"
    install = "needs a Vulkan driver and torch 2.10 or later; then: pip install torchvulkan"
    packages = ("torchvulkan",)

    def load(self) -> None:
        import torchvulkan  # noqa: F401

    def device_kind(self, index: int) -> Literal["software"] | None:
        name = self.device_name(index).lower()
        return "software" if "llvmpipe" in name or "swiftshader" in name else None

    def driver_version(self) -> str:
        properties = self.module.get_device_properties(self.index)
        return f"Vulkan {properties.api_version}, driver {properties.driver_version}"

    def fallback_watch(self) -> FallbackWatch:
        return watch_warnings("torchvulkan .*(Falling back to CPU|fallback detected)")
