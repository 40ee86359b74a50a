const sections = JSON.parse($("data").textContent);

for (const section of document.querySelectorAll("[data-section]")) {
  const { errors, changes } = sections[section.dataset.section];
  if (errors?.wrong) explore(section, errors);
  section.querySelectorAll("details.changes").forEach((details, index) => {
    details.addEventListener("toggle", () => details.append(...changeTable(errors?.view, changes[index])), { once: true });
  });
}
