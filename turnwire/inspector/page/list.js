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

  draw() {
    const { scrollTop, clientHeight } = this.element;
    const first = Math.max(Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS, 0);
    const inView = this.rows.slice(first, first + Math.ceil(clientHeight / ROW_HEIGHT) + 2 * SPARE_ROWS);
    const drawn = inView.map((row, index) => {
      const element = this.drawRow(row);
      element.classList.add("row");
      element.style.top = `${(first + index) * ROW_HEIGHT}px`;
      return element;
    });
    this.sheet.replaceChildren(...drawn);
  }

  reveal(index) {
    const { scrollTop, clientHeight } = this.element;
    const top = index * ROW_HEIGHT;
    if (index >= 0 && (top < scrollTop || top + ROW_HEIGHT > scrollTop + clientHeight)) {
      this.element.scrollTop = (index - Math.floor(clientHeight / ROW_HEIGHT / 2)) * ROW_HEIGHT;
    }
    this.draw();
  }
}
