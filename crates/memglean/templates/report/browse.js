// Filters, folds, links and Copy buttons. Without scripts the page shows everything, and hides the controls.
const queryAll = (selector, within = document) => [...within.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const getVisibleItems = (element) => queryAll("[data-project]:not([hidden])", element);
const menus = [byId("project"), byId("type")];
const [project, type] = menus;
const matchesMenu = (menu, ...values) => menu.value === "" || values.includes(menu.value);
const matchesProject = (menu, { dataset }) =>
  "global" in dataset || matchesMenu(menu, dataset.project, ...(dataset.sharedWith ?? "").split("\n"));
const matchesType = ({ dataset }) => "anyType" in dataset || matchesMenu(type, ...dataset.type.split(" "));
const getListItems = (list) => queryAll(":scope > :not(table, [hidden]), :scope > table > tbody > :not([hidden])", list);
// The tab's history stores this object, so it survives a reload.
const pageState = history.state ?? {};

function saveState(changes) {
  history.replaceState(Object.assign(pageState, changes), "");
}

function applyFilters() {
  for (const item of queryAll("[data-project]")) item.hidden = !matchesProject(project, item) || !matchesType(item);
  for (const total of queryAll("[data-count]")) total.textContent = getVisibleItems(byId(total.dataset.count)).length;
  for (const note of queryAll("section > .empty")) {
    const hiddenCount = queryAll("[data-project][hidden]", note.parentElement).length;
    note.hidden = getVisibleItems(note.parentElement).length > 0;
    if (hiddenCount > 0) note.textContent = `The filters hide ${hiddenCount}.`;
  }
  for (const group of queryAll("[data-group]")) {
    const count = getVisibleItems(group).length;
    group.querySelector(".count").textContent = count;
    group.hidden = count === 0 && !(type.value === "" && "directory" in group.dataset && matchesMenu(project, group.dataset.directory));
  }
  for (const chart of queryAll("[data-chart]")) chart.hidden = chart.dataset.chart !== project.value;
  if (byId("charts")) byId("charts").hidden = queryAll("[data-chart]:not([hidden])").length === 0;
  if (!document.querySelector("#proposed > .cards > :not([hidden])")) {
    for (const fold of queryAll("#proposed > details")) fold.open = true;
  }
  queryAll("[data-first]").forEach(foldList);

  const actionable = queryAll(":is(#fix, #proposed) [data-project]").filter(matchesType);
  for (const option of project.options) {
    const count = actionable.filter((item) => matchesProject(option, item)).length;
    option.text = `${option.value || "All"} (${count})`;
  }
}

function foldList(list) {
  const [items, first, more] = [getListItems(list), Number(list.dataset.first), list.nextElementSibling];
  items.forEach((item, index) => item.classList.toggle("folded", index >= first));
  more.hidden = items.length <= first;
  more.textContent = `Show ${items.length - first} more`;
}

function unfoldList(list) {
  list.dataset.first = Infinity;
  foldList(list);
}

function navigateTo(target) {
  for (let item; (item = target.closest(".folded:not([hidden])")); ) unfoldList(item.parentElement);
  const directories = queryAll("[data-directory]:not([hidden])", target);
  if (directories.length === 1) directories[0].open = true;
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

function readFiltersFromUrl() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  for (const menu of menus) {
    menu.value = parameters.get(menu.id) ?? "";
    if (menu.selectedIndex < 0) menu.value = "";
  }
  applyFilters();
}

async function copyToClipboard(button) {
  const source = byId(button.dataset.copy) ?? button.previousElementSibling;
  const label = (button.dataset.label ??= button.textContent);
  try {
    await navigator.clipboard.writeText(source.textContent);
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = label), 1500);
  } catch {
    source.scrollIntoView({ block: "nearest" });
    getSelection().selectAllChildren(source);
  }
}

for (const list of queryAll("[data-first]")) {
  const more = Object.assign(document.createElement("button"), { type: "button", className: "more" });
  more.addEventListener("click", () => {
    const next = getListItems(list).find((item) => item.matches(".folded"));
    unfoldList(list);
    next.tabIndex = -1;
    next.focus();
  });
  list.after(more);
}
for (const menu of menus) {
  menu.addEventListener("change", () => {
    const chosen = menus.filter((menu) => menu.value !== "").map((menu) => [menu.id, menu.value]);
    history.replaceState(pageState, "", `#${new URLSearchParams(chosen)}`);
    applyFilters();
    scrollTo(0, 0);
  });
}
addEventListener("click", (event) => {
  const [link, button] = ["a", "[data-copy]"].map((selector) => event.target.closest(selector));
  if (button) copyToClipboard(button);
  if (!link) return;
  // The URL fragment holds the filters, which following the link would replace.
  event.preventDefault();
  navigateTo(byId(link.hash.slice(1)));
});
addEventListener("hashchange", readFiltersFromUrl);
// A reload may put older values back in the menus.
addEventListener("pageshow", readFiltersFromUrl);
document.body.classList.add("has-script");
new ResizeObserver(() => {
  document.documentElement.style.scrollPaddingTop = `${byId("bar").offsetHeight + 8}px`;
}).observe(byId("bar"));
readFiltersFromUrl();
