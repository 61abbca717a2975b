// Asks before a change, sends it, and tells what came of it.
//
// An offer is what a button would do: `{label, title, text, route, request}`, and perhaps `fields`, `isPrimary` and
// `isGrave`.
// A question keeps the offer as it was read, and is sent only while the page still makes that same offer.

import { call } from './api.js';
import { dialog, isShowing, showDialog } from './dialog.js';
import { h } from './dom.js';
import { prose } from './parts.js';

const ROLES = ['viewer', 'editor', 'admin'];
const CONFLICT = 409;
const NOTES = {
  changed: ['warn', 'This has been changed meanwhile, so nothing was done. The question above is as things stand now.'],
  gone: ['warn', 'This has been changed meanwhile, and the question no longer applies. Nothing was done.'],
  sent: ['busy', 'This has been sent, and closing the dialog does not take it back. Waiting for the broker.'],
  done: ['good', 'Done.'],
};

/** What the page offers now, by id. */
const offers = new Map();
/** The latest question: `{id, offer, answers, phase, refusal, warnings}`. A phase is a key of `NOTES`. */
let question;
/** Questions that were closed before a refusal or a warning came. */
const unseen = new Set();
let isLive = false;

/** To be called before the page is described again. */
export function forgetOffers(pulse) {
  offers.clear();
  isLive = pulse.link === 'live';
}

/** Absent where the role does not allow it, and disabled while the page cannot be believed. */
export function offerButton(pulse, role, id, offer) {
  if (ROLES.indexOf(pulse.role) < ROLES.indexOf(role)) return null;
  offers.set(id, offer);
  const onclick = () => {
    question = { id, offer, answers: {} };
    show(question);
  };
  return h('button', { key: id, class: offer.isPrimary && 'primary', disabled: !isLive, onclick }, offer.label);
}

/** Takes up what the page offers now. Returns whether that differs from what was asked. */
function catchUp(asked) {
  const offer = offers.get(asked.id);
  if (JSON.stringify(offer) === JSON.stringify(asked.offer)) return false;
  Object.assign(asked, { offer: offer ?? asked.offer, phase: offer ? 'changed' : 'gone', refusal: undefined });
  return true;
}

const maySend = ({ phase }) => isLive && (!phase || phase === 'changed');

async function send(asked) {
  if (!maySend(asked)) return;
  if (catchUp(asked)) return show(asked);
  const confirm = asked.refusal?.needsConfirmation ?? false;
  Object.assign(asked, { phase: 'sent', refusal: undefined });
  show(asked);
  try {
    const { warnings = [] } = await call(asked.offer.route, { ...asked.offer.request, ...asked.answers, confirm });
    Object.assign(asked, { phase: 'done', warnings });
  } catch (refusal) {
    Object.assign(asked, { phase: undefined, refusal });
  }
  const hasNews = asked.refusal || asked.warnings.length > 0;
  if (isShowing(asked) && hasNews) show(asked);
  else if (isShowing(asked)) dialog.close();
  else if (hasNews) unseen.add(asked);
}

function input(asked, { name, label, type = 'text', placeholder }) {
  const isBox = type === 'checkbox';
  const oninput = ({ target }) => {
    asked.answers[name] = isBox ? target.checked : target.value;
    // A confirmation was for the answers that were refused.
    if (asked.refusal?.needsConfirmation) asked.refusal = undefined;
    show(asked);
  };
  const onkeydown = ({ key, repeat, isComposing }) => {
    if (key === 'Enter' && !repeat && !isComposing) send(asked);
  };
  const state = { [isBox ? 'checked' : 'value']: asked.answers[name], disabled: !maySend(asked) };
  const control = h('input', { name, type, placeholder, autocomplete: 'off', oninput, onkeydown, ...state });
  return h('label.field', { key: name, class: type }, h('span', null, label), control);
}

function show(asked) {
  const { offer, phase, refusal, warnings = [] } = asked;
  const notice = (tone, text) => h('p.notice', { class: tone, role: 'alert' }, prose(text));
  const isOver = phase === 'done' || phase === 'gone';
  // The second click of a double click has not read what the first brought up.
  const onclick = ({ detail }) => detail < 2 && send(asked);
  const go = { key: 'go', class: offer.isGrave && 'grave', 'aria-disabled': !maySend(asked) && 'true', onclick };
  showDialog({
    owner: asked,
    title: offer.title,
    body: [
      h('p.sentence', null, prose(offer.text)),
      !isOver && offer.fields?.map((field) => input(asked, field)),
      phase && notice(...NOTES[phase]),
      warnings.map((warning) => notice('warn', warning)),
      refusal && notice('bad', refusal.message),
      !isLive && !isOver && notice('warn', 'The page is not current, so nothing more can be sent for now.'),
    ],
    closeLabel: isOver || phase === 'sent' ? 'Close' : 'Cancel',
    button: !isOver && h('button.primary', go, refusal?.needsConfirmation ? `${offer.label} anyway` : offer.label),
  });
}

/** To be called once the page has been described. */
export function drawQuestion() {
  if (!question || !isShowing(question)) return;
  if (question.refusal?.status === CONFLICT) catchUp(question);
  show(question);
}

/** What came of the questions that were closed too early to tell. */
export function lateOutcomes() {
  const outcome = (asked) => {
    const { offer, refusal, warnings } = asked;
    const text = refusal ? `It failed: ${refusal.message}` : `Done, but ${warnings.join('; ')}`;
    return h(
      'div.notice.with-button',
      { class: refusal ? 'bad' : 'warn' },
      h('p', null, h('b', null, offer.title), ' ', prose(text)),
      h('button', { onclick: () => unseen.delete(asked) }, 'Dismiss'),
    );
  };
  return [...unseen].map(outcome);
}
