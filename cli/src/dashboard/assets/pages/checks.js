// A stage's checks, and what they found.

import { h } from '../dom.js';
import { measure } from '../format.js';
import { badge, card, legend, prose } from '../parts.js';
import { assignmentHref } from '../route.js';

function bounds({ min, max }) {
  return [min !== undefined && `at least ${min}`, max !== undefined && `at most ${max}`].filter(Boolean).join(', ');
}

/** One of a stage's checks over all its clusters. `found` is absent until one of them makes it. */
export function stageCheck(work, check, found) {
  const { counts, lowest, highest, worst } = found ?? {};
  const values = [...new Set([lowest, highest].filter(Number.isFinite).map(measure))].join(' to ');
  const example = worst && [
    h('a', { href: assignmentHref(work, worst.cluster), 'data-stop': true }, worst.cluster),
    ' ',
    prose(worst.message),
  ];
  return h(
    'div.check',
    { key: check.name, 'data-row': true },
    h(
      'div',
      { title: check.prometheus?.query },
      h('b', null, check.name),
      ' ',
      values,
      h('span.kind', null, bounds(check)),
    ),
    counts && legend(counts),
    example && h('p.quiet', null, example),
  );
}

/** What one cluster found. */
export function checkCard(results = []) {
  const item = ({ name, state, value, message }) =>
    h(
      'li',
      { key: name },
      h('div.state', null, badge(state)),
      h('div.text', null, h('b', null, name), message && h('p', null, prose(message))),
      h('div.aside', null, value !== undefined && h('b', null, measure(value))),
    );
  return results.length > 0 && card('Checks', h('ul.items', { id: 'checks' }, results.map(item)));
}
