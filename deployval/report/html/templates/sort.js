const byText = new Intl.Collator(undefined, { numeric: true }).compare;

for (const header of document.querySelectorAll("th")) {
  header.addEventListener("click", () => {
    const sign = header.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    for (const other of header.parentNode.cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");

    const body = header.closest("table").tBodies[0];
    const cells = [...body.rows].map((row) => row.cells[header.cellIndex]);
    const isNumber = (cell) => "value" in cell.dataset;
    // Cells without a number, such as n/a, come last in both directions.
    cells.sort(
      (a, b) =>
        isNumber(b) - isNumber(a) ||
        sign * (isNumber(a) ? a.dataset.value - b.dataset.value : byText(a.textContent, b.textContent)),
    );
    for (const cell of cells) body.append(cell.parentNode);
  });
}
