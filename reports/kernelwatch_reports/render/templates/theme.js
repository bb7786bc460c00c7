// The switch between light and dark, which report.html and the dashboard share.

/** A sandboxed frame has no storage, nor has file:// in some browsers. The theme then lasts one visit. */
function withStorage(use) {
  try {
    return use(localStorage);
  } catch {
    return null;
  }
}

function setTheme(theme) {
  if (theme) document.documentElement.dataset.theme = theme;
  document.dispatchEvent(new Event("themechange"));
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => setTheme(null));
document.getElementById("theme").addEventListener("click", () => {
  const current = document.documentElement.dataset.theme ?? (prefersDark.matches ? "dark" : "light");
  const theme = current === "dark" ? "light" : "dark";
  withStorage((storage) => storage.setItem("kernelwatch-theme", theme));
  setTheme(theme);
});
setTheme(withStorage((storage) => storage.getItem("kernelwatch-theme")));
