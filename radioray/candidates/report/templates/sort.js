// A click on a column's heading sorts its table, and a second click reverses it. Empty cells go last.
for (const button of document.querySelectorAll("th button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const body = heading.closest("table").tBodies[0];
    const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    const compare = heading.classList.contains("number")
      ? (a, b) => parseFloat(a) - parseFloat(b)
      : new Intl.Collator("en", { numeric: true }).compare;
    const rows = Array.from(body.rows, (row) => [row.cells[heading.cellIndex].textContent, row]);
    rows.sort(([a], [b]) => (a && b ? sign * compare(a, b) : !a - !b));
    body.replaceChildren(...rows.map(([, row]) => row));
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  });
}
