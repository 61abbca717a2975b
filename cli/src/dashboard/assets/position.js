// Where the reader was in each entry of the browser's history, so that Back and Forward return there.

const main = document.querySelector('main');
const scroller = () => document.querySelector('.scroller');

const positions = new Map();
let entry;
/** Where to go once the page that is loading has been drawn. */
let wanted;

/** The address has changed, and the screen still shows the earlier one. */
export function depart() {
  if (!wanted) {
    const { scrollTop: top, scrollLeft: left } = scroller() ?? {};
    const link = document.activeElement.closest('main a')?.getAttribute('href');
    positions.set(entry, { page: main.scrollTop, top, left, link });
  }
  if (!history.state) history.replaceState(Math.random(), '');
  entry = history.state;
  wanted = positions.get(entry) ?? {};
}

/** How far the table is scrolled, or is about to be. */
export const tableTop = () => (wanted ? wanted.top : scroller()?.scrollTop) ?? 0;

export function arrive(isNewPage) {
  if (!wanted) return;
  const { page = isNewPage ? 0 : undefined, top = 0, left, link } = wanted;
  wanted = undefined;
  main.scrollTo({ top: page });
  scroller()?.scrollTo({ top, left });
  if (link) main.querySelector(`a[href="${CSS.escape(link)}"]`)?.focus({ preventScroll: true });
  if (isNewPage && document.activeElement === document.body) main.focus({ preventScroll: true });
}
