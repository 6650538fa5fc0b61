// Light or dark: the system's choice, until the reader makes their own.

const SAVED = "edrid.theme";

export function applyTheme() {
  document.documentElement.style.colorScheme = localStorage.getItem(SAVED) ?? "";
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (localStorage.getItem(SAVED) ?? system) === "dark" ? "light" : "dark";
  if (next === system) localStorage.removeItem(SAVED);
  else localStorage.setItem(SAVED, next);
  applyTheme();
}
