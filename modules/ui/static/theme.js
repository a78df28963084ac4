// Gradio marks the body as dark, and the theme's variables hang on the root.
new MutationObserver(() =>
  document.documentElement.classList.toggle("dark", document.body.classList.contains("dark")),
).observe(document.body, { attributeFilter: ["class"] });
document.documentElement.classList.toggle("dark", document.body.classList.contains("dark"));
