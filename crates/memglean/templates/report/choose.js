// Records accept, reject and reword decisions, and builds the command that applies them.
const cards = queryAll("[data-id]").filter((card) => card.querySelector("textarea"));
// By id: {decision, wording, isEditing, isConfirmed}. Typing implies a decision, which the next click confirms.
const choices = (pageState.choices ??= {});
const originalHeadings = new Map(cards.map((card) => [card, card.querySelector("h3").firstElementChild]));
const getChoice = (card) => (choices[card.dataset.id] ??= {});
const getWording = (card) => getChoice(card).wording?.replace(/\s+/g, " ").trim();
const isEdited = (card) => Boolean(getWording(card)) && getWording(card) !== card.querySelector("textarea").defaultValue;

function renderCard(card) {
  const { decision, wording, isEditing = false } = getChoice(card);
  const [heading, editor, controls] = ["h3", "textarea", ".choices"].map((selector) => card.querySelector(selector));
  const canAccept = wording === undefined ? !("needsWording" in controls.dataset) : getWording(card) !== "";
  const original = originalHeadings.get(card);
  heading.replaceChildren(isEdited(card) ? Object.assign(original.cloneNode(), { textContent: getWording(card) }) : original);
  card.toggleAttribute("data-edited", isEdited(card));
  editor.hidden = !isEditing;
  card.querySelector(".reword").setAttribute("aria-expanded", isEditing);
  for (const button of queryAll("button[value]", card)) {
    button.hidden = button.value !== "reject" && !canAccept;
    button.setAttribute("aria-pressed", button.value === decision);
  }
  card.dataset.decision = decision === "reject" || canAccept ? (decision ?? "") : "";
}

function buildRow(card) {
  const { id, decision, rule } = card.dataset;
  const wording = decision === "reject" ? undefined : getWording(card);
  return { decision, id, description: wording ?? rule, ...(wording && { needs_wording: false }) };
}

// JSON's own escapes stand in for whatever a shell would read as more than text.
function quoteRow(row, special) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return `'${JSON.stringify(row).replace(special, (match) => escape(match.at(-1)))}'`;
}

function buildCommand(rows, { apply, powershell }) {
  // Windows PowerShell pipes only ASCII. Fish reads two backslashes as one, even between single quotes.
  if (powershell !== undefined) return `${rows.map((row) => quoteRow(row, /['\x7f-\uffff]/g)).join(",\n")} |\n  ${apply}`;
  return ["printf '%s\\n'", ...rows.map((row) => quoteRow(row, /\\\\|['\x7f-\x9f]/g)), `| ${apply}`].join(" \\\n  ");
}

function renderChoices() {
  const rows = cards.filter((card) => card.dataset.decision).map(buildRow);
  const rejectedCount = rows.filter((row) => row.decision === "reject").length;
  byId("chosen").hidden = byId("choices").hidden = rows.length === 0;
  byId("chosen").firstChild.textContent = `${rows.length - rejectedCount} to accept, ${rejectedCount} to reject`;
  byId("block").textContent = rows.length > 0 ? buildCommand(rows, byId("block").dataset) : "";
}

function updateChoice(card, changes) {
  const choice = Object.assign(getChoice(card), changes);
  // Closing an empty editor restores the proposed wording, which the user has not accepted.
  if (!choice.isEditing && getWording(card) === "") {
    choice.wording = undefined;
    if (choice.decision !== "reject") choice.decision = undefined;
  }
  renderCard(card);
  renderChoices();
  saveState({ choices });
}

for (const card of cards) {
  const editor = card.querySelector("textarea");
  // A card that contradicts something needs a choice of its own.
  const implied = queryAll("button[value]", card).find((button) => button.textContent === "Accept")?.value;
  for (const button of queryAll("button[value]", card)) {
    button.addEventListener("click", () => {
      const { decision, isConfirmed } = getChoice(card);
      const isWithdrawn = isConfirmed && decision === button.value;
      updateChoice(card, { decision: isWithdrawn ? undefined : button.value, isConfirmed: true, isEditing: false });
    });
  }
  card.querySelector(".reword").addEventListener("click", () => {
    const { wording = editor.defaultValue, isEditing } = getChoice(card);
    editor.value = wording;
    updateChoice(card, { wording, isEditing: !isEditing, isConfirmed: false });
    editor.focus();
  });
  editor.addEventListener("input", () => {
    const { decision } = getChoice(card);
    updateChoice(card, { wording: editor.value, decision: decision && decision !== "reject" ? decision : implied });
  });
  editor.value = getChoice(card).wording ?? editor.value;
  renderCard(card);
}
renderChoices();
