// The keyboard. A key presses the element that has it as `data-key`, and arrows move among `data-stop` links.

import { dialog, showDialog } from './dialog.js';
import { h } from './dom.js';

const KEYS = [
  [['1', '2', '3', '4', '5'], 'Overview, grid, clusters, Works, Sources'],
  [['/'], 'Filter'],
  [['j', 'k', '↓', '↑'], 'Next and previous row'],
  [['←', '→'], 'Along a row of the grid'],
  [['Enter'], 'Open'],
  [['Esc'], 'Leave a field or a dialog'],
  [['t'], 'Light or dark'],
];
const ROW_STEPS = { j: 1, k: -1, ArrowDown: 1, ArrowUp: -1 };
const COLUMN_STEPS = { ArrowRight: 1, ArrowLeft: -1 };

export function showKeys() {
  const entry = ([keys, meaning]) => [
    h(
      'dt',
      null,
      keys.map((key) => h('kbd', null, key)),
    ),
    h('dd', null, meaning),
  ];
  showDialog({ title: 'Keys', body: h('dl.keys', null, KEYS.map(entry)) });
}

/** Without those of the rows within it. */
const stops = (row) => [...row.querySelectorAll('[data-stop]')].filter((stop) => stop.closest('[data-row]') === row);

function move(rowStep, columnStep) {
  const rows = [...document.querySelectorAll('main [data-row]')].filter((row) => stops(row).length);
  const row = document.activeElement.closest('[data-row]');
  if (!rows.includes(row)) {
    const top = document.querySelector('.scroller thead th')?.getBoundingClientRect().bottom ?? 0;
    return rowStep && rows.find((row) => row.getBoundingClientRect().top >= top - 1)?.querySelector('[data-stop]');
  }
  const next = stops(rows[rows.indexOf(row) + rowStep] ?? row);
  const column = Math.max(0, stops(row).indexOf(document.activeElement) + columnStep);
  return next[Math.min(column, next.length - 1)];
}

export function onKey(event) {
  const { key, target } = event;
  if (event.ctrlKey || event.metaKey || event.altKey || dialog.open || target.matches('select')) return;
  const isTyping = target.matches('input');
  if (isTyping && !['Escape', 'Enter', 'ArrowDown'].includes(key)) return;

  let next;
  if (key === 'Escape') next = isTyping && document.querySelector('main');
  else if (isTyping) next = move(1, 0);
  else if (key === '/') next = document.querySelector('main input');
  else if (key in ROW_STEPS || key in COLUMN_STEPS) next = move(ROW_STEPS[key] ?? 0, COLUMN_STEPS[key] ?? 0);
  else document.querySelector(`[data-key="${CSS.escape(key)}"]`)?.click();

  if (!next) return;
  event.preventDefault();
  next.focus({ preventScroll: true });
  next.scrollIntoView({ block: 'nearest', inline: 'nearest' });
}
