const ROW_HEIGHT = 24;
const SPARE_ROWS = 10;

/** A list that draws only the rows in view, so that its length costs nothing. */
class VirtualList {
  constructor(element) {
    this.element = element;
    this.sheet = element.appendChild(h("div", ""));
    this.rows = [];
    element.addEventListener("scroll", () => this.draw());
    new ResizeObserver(() => this.draw()).observe(element);
  }

  show(rows, drawRow) {
    this.rows = rows;
    this.drawRow = drawRow;
    this.sheet.style.height = `${rows.length * ROW_HEIGHT}px`;
    this.element.scrollTop = 0;
    this.draw();
  }

  get rowsInView() {
    return Math.ceil(this.element.clientHeight / ROW_HEIGHT);
  }

  draw() {
    const first = Math.max(Math.floor(this.element.scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const drawn = this.rows.slice(first, first + this.rowsInView + 2 * SPARE_ROWS).map((row, index) => {
      const element = this.drawRow(row);
      element.classList.add("row");
      element.id = `${this.element.id}-${first + index}`;
      element.role = "option";
      element.style.top = `${(first + index) * ROW_HEIGHT}px`;
      return element;
    });
    this.sheet.replaceChildren(...drawn);
    const selected = drawn.find((element) => element.ariaSelected === "true");
    this.element.setAttribute("aria-activedescendant", selected?.id ?? "");
  }

  reveal(index) {
    const { scrollTop, clientHeight } = this.element;
    const top = index * ROW_HEIGHT;
    if (index >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)) {
      this.element.scrollTop = (index - Math.floor(this.rowsInView / 2)) * ROW_HEIGHT;
    }
    this.draw();
  }
}
