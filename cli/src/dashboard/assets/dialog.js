// The page's one dialog.

import { h, render } from './dom.js';

export const dialog = document.querySelector('dialog');

export function showDialog(title, body, ...buttons) {
  const close = h('button', { key: 'close', onclick: () => dialog.close() }, buttons.length ? 'Cancel' : 'Close');
  render(dialog, h('h2', { id: 'dialog-title' }, title), body, h('div.buttons', null, close, buttons));
  if (!dialog.open) dialog.showModal();
}
