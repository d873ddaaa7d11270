// Light or dark: as the system has it, unless the reader has chosen.

function startTheme() {
  const KEY = "torchvet-theme";
  const button = document.getElementById("theme");
  const systemIsDark = matchMedia("(prefers-color-scheme: dark)");
  const { dataset } = document.documentElement;
  const other = () => ((dataset.theme ?? (systemIsDark.matches ? "dark" : "light")) === "dark" ? "light" : "dark");
  const label = () => (button.textContent = other() === "dark" ? "Dark theme" : "Light theme");

  function withStorage(use) {
    try {
      return use(localStorage);
    } catch {
      return null; // a sandboxed frame has none, and the choice then lasts for this visit
    }
  }

  const stored = withStorage((storage) => storage.getItem(KEY));
  if (stored) dataset.theme = stored;
  button.addEventListener("click", () => {
    dataset.theme = other();
    withStorage((storage) => storage.setItem(KEY, dataset.theme));
    label();
  });
  systemIsDark.addEventListener("change", label);
  label();
}
