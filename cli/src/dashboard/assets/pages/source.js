// One Source: what it follows, what it last applied or why it could not, and its Works.

import { call } from '../api.js';
import { h } from '../dom.js';
import { count } from '../format.js';
import { card, command, facts, heading, labels, prose, time, why } from '../parts.js';
import { href } from '../route.js';
import { query } from '../table.js';
import { worksTable } from './works.js';

export const load = ({ path: [, name] }) => call('source', { name, works: query({}) });

export function view({ source, works }) {
  const { metadata, spec, status } = source;
  return [
    heading(
      { trail: [['Sources', href(['sources'])]], title: metadata.name, state: status.state },
      h('p.summary', null, (spec.git ?? spec.oci).url, labels(metadata.labels, 'sources')),
    ),
    status.reason && failure(source),
    status.warnings?.map((warning) => h('p.notice.warn', null, prose(warning))),
    card('Facts', sourceFacts(source)),
    worksTable(works, 'This Source has no Works.'),
  ];
}

function failure({ metadata, status }) {
  const sync = `towline source sync ${metadata.name} --yes --revision ${status.failedRevision}`;
  const confirm = [' To apply it, run ', command(sync), '.'];
  const advice = [`Nothing of ${status.failedRevision} was applied.`, status.reason === 'NeedsConfirmation' && confirm];
  return h('p.notice.bad', null, why(status), status.failedRevision && h('small', null, advice));
}

function followed({ git, oci }) {
  const { url, ...choice } = git ?? oci;
  return Object.entries(choice)[0]?.join(' ') ?? (git ? 'the default branch' : 'tag latest');
}

function sourceFacts({ spec, status }) {
  return facts({
    Revision: status.revision,
    From: status.reference,
    Subject: status.subject && prose(status.subject),
    Applied: time(status.applyTime),
    Follows: followed(spec),
    Path: spec.path,
    Interval: spec.interval ?? '1m',
    Prunes: spec.prune ? 'Yes' : 'No',
    Role: spec.role ?? 'editor',
    Signatures: spec.verify ? `Required, by ${count(spec.verify.publicKeys.length, 'known key')}` : 'Not checked',
    Webhook: status.webhookPath,
  });
}
