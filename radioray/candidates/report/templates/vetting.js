// Shows one event at a time, and lets a person step through them and label them.

const byId = (id) => document.getElementById(id);
const KEYS = { ArrowLeft: "previous", k: "previous", ArrowRight: "next", j: "next", u: "unlabelled", s: "save", 0: "clear" };
const LABEL_CELL = 1;

class Vetting {
  constructor(section) {
    this.section = section;
    this.tableBody = byId("events").tBodies[0];
    this.labelButtons = Array.from(section.querySelectorAll("[data-label]"));
    this.labels = new Labels(section.dataset.run, () => this.refresh());
    this.placeKey = `radioray-place/${section.dataset.run}`;
    // The table begins with the pictured events, in the same order.
    const tableRows = Array.from(this.tableBody.rows);
    this.cards = Array.from(byId("event-cards").children, (figure, index) => {
      tableRows[index].dataset.card = index;
      return { figure, tableRow: tableRows[index], ...JSON.parse(figure.querySelector("script").textContent) };
    });
    this.card = this.cards[0];
    this.listenToControls();
    this.listenToKeys();
    let lastSeen;
    withStorage((storage) => (lastSeen = storage.getItem(this.placeKey)));
    this.show(this.cards.find((card) => card.identity.id === lastSeen) ?? this.card);
  }

  listenToControls() {
    const clicks = {
      previous: () => this.step(-1),
      next: () => this.step(1),
      unlabelled: () => this.goToUnlabelled(),
      clear: () => this.change({ label: "" }),
      save: () => this.save(),
      load: () => byId("file").click(),
    };
    for (const [id, action] of Object.entries(clicks)) byId(id).addEventListener("click", action);
    for (const button of this.labelButtons) {
      button.addEventListener("click", () => {
        this.change({ label: button.dataset.label });
        this.step(1);
      });
    }
    byId("note").addEventListener("input", ({ target }) => this.change({ note: target.value }));
    byId("place").addEventListener("change", ({ target }) => this.goTo(this.inOrder()[target.value - 1] ?? this.card));
    byId("file").addEventListener("change", async ({ target }) => {
      for (const file of target.files) this.load(file.name, await file.text());
      target.value = "";
    });
    byId("events").addEventListener("click", ({ target }) => {
      const card = this.cards[target.closest("tr")?.dataset.card];
      if (card) this.goTo(card);
      else this.refresh();
    });
    addEventListener("beforeunload", (leaving) => this.labels.isAtRisk && leaving.preventDefault());
  }

  listenToKeys() {
    addEventListener("keydown", (press) => {
      if (press.ctrlKey || press.metaKey || press.altKey) return;
      if (press.target.matches("input")) {
        if (press.key === "Enter" || press.key === "Escape") press.target.blur();
        return;
      }
      const key = press.key.length === 1 ? press.key.toLowerCase() : press.key;
      const control = key === "n" ? byId("note") : (this.labelButtons[key - 1] ?? byId(KEYS[key]));
      // A key that is held down steps on, but labels nothing unseen.
      if (!control || (press.repeat && !["previous", "next"].includes(control.id))) return;
      press.preventDefault();
      if (key === "n") control.focus();
      else control.click();
    });
  }

  // Return the cards in the order in which the table is sorted.
  inOrder() {
    return Array.from(this.tableBody.querySelectorAll("[data-card]"), (row) => this.cards[row.dataset.card]);
  }

  labelOf(card) {
    return { label: "", note: "", ...this.labels.rows.get(card.identity.id), ...card.identity };
  }

  step(by) {
    const cards = this.inOrder();
    this.goTo(cards[cards.indexOf(this.card) + by] ?? this.card);
  }

  goToUnlabelled() {
    const cards = this.inOrder();
    const after = cards.indexOf(this.card) + 1;
    const next = [...cards.slice(after), ...cards.slice(0, after)].find((card) => !this.labelOf(card).label);
    this.goTo(next ?? this.card);
  }

  async goTo(card) {
    byId("message").textContent = "";
    await this.show(card);
    this.section.scrollIntoView({ block: this.section.offsetHeight > innerHeight ? "start" : "nearest" });
  }

  // Make a card the current one at once, and swap the pictures when its own are drawn.
  async show(card) {
    this.card = card;
    withStorage((storage) => storage.setItem(this.placeKey, card.identity.id));
    this.refresh();
    const drawing = await drawEvent(card, JSON.parse(this.section.dataset.scale));
    if (card !== this.card) return;
    this.section.querySelector(".drawing")?.remove();
    this.section.querySelector("figure:not([hidden])").hidden = true;
    card.figure.append(drawing);
    card.figure.hidden = false;
  }

  change(fields) {
    this.labels.set({ ...this.labelOf(this.card), ...fields });
    this.refresh();
  }

  refresh() {
    const { label, note } = this.labelOf(this.card);
    for (const button of this.labelButtons) button.setAttribute("aria-pressed", button.dataset.label === label);
    if (byId("note").value !== note) byId("note").value = note;
    byId("place").value = this.inOrder().indexOf(this.card) + 1;
    this.tableBody.querySelector("[aria-current]")?.removeAttribute("aria-current");
    this.card.tableRow.setAttribute("aria-current", "true");
    let labelled = 0;
    for (const card of this.cards) {
      const own = this.labels.rows.get(card.identity.id)?.label ?? "";
      if (own !== (card.tableLabel ?? "")) card.tableRow.cells[LABEL_CELL].textContent = card.tableLabel = own;
      labelled += own !== "";
    }
    byId("progress").textContent = `${labelled} of ${this.cards.length} labelled`;
    if (this.labels.isAtRisk) byId("message").textContent = "This browser does not keep the labels. Save them before you leave the page.";
  }

  save() {
    const current = new Map(this.cards.map(({ identity }) => [identity.id, identity]));
    const rows = Array.from(this.labels.rows.values(), (row) => ({ ...row, ...current.get(row.id) }));
    const file = new Blob([labelsToCsv(rows.sort((a, b) => a.rank - b.rank))], { type: "text/csv" });
    const link = { href: URL.createObjectURL(file), download: `${this.section.dataset.name}-labels.csv` };
    Object.assign(document.createElement("a"), link).click();
    this.labels.isAtRisk = false;
  }

  load(name, text) {
    const rows = labelsFromCsv(text);
    rows?.forEach((row) => this.labels.set(row));
    this.refresh();
    const ids = new Set(this.cards.map((card) => card.identity.id));
    byId("message").textContent = rows
      ? `Loaded ${rows.length} from ${name}, of which this page shows ${rows.filter((row) => ids.has(row.id)).length}.`
      : `${name} was not loaded: it must be comma-separated, with the columns id and label.`;
  }
}

if (byId("vetting")) new Vetting(byId("vetting"));
