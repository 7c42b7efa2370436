// The system's theme, until the operator picks the other one.

const NAME = "jobmesh.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(NAME) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(NAME) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(NAME);
  else localStorage.setItem(NAME, next);
  applyTheme();
}
