// The page's one dialog.

import { h, render } from './dom.js';

export const dialog = document.querySelector('dialog');
let shownFor;

/** `owner` is whatever the dialog is about, for `isShowing`. */
export function showDialog({ owner, title, body, closeLabel = 'Close', button }) {
  shownFor = owner;
  const close = h('button', { key: 'close', onclick: () => dialog.close() }, closeLabel);
  render(dialog, h('h2', { id: 'dialog-title' }, title), body, h('div.buttons', null, close, button));
  if (!dialog.open) dialog.showModal();
}

export const isShowing = (owner) => dialog.open && shownFor === owner;
