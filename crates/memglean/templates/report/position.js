// Restores the open folds, the unfolded lists and the scroll offset after a reload.
const [folds, lists] = [queryAll("details"), queryAll("[data-first]")];

function savePosition() {
  const openFolds = folds.map((fold) => fold.open);
  const unfoldedLists = lists.map((list) => list.dataset.first === "Infinity");
  saveState({ position: { openFolds, unfoldedLists, scrollOffset: scrollY } });
}

function restorePosition({ openFolds, unfoldedLists, scrollOffset }) {
  // The counts differ if the report was generated again, and then the indices refer to other elements.
  if (openFolds.length === folds.length) folds.forEach((fold, index) => (fold.open = openFolds[index]));
  if (unfoldedLists.length === lists.length) lists.filter((_, index) => unfoldedLists[index]).forEach(unfoldList);
  scrollTo(0, scrollOffset);
}

// The browser would restore the offset before the script has folded the lists.
history.scrollRestoration = "manual";
addEventListener("pageshow", () => {
  if (pageState.position) restorePosition(pageState.position);
  // Phones may discard a tab without `beforeunload`.
  for (const name of ["click", "scrollend", "visibilitychange", "beforeunload"]) addEventListener(name, savePosition);
});
