//! Which hooks a delivery runs, and in which wave each object then goes.

use std::collections::BTreeMap;

use towline_common::model::{
    crypto::sha256,
    manifest::{
        ObjectId,
        hook::{Hook, Phases, Tool},
    },
};

use super::{
    Role, Target, Wave,
    delivery::{Delivery, DeliveryKind},
};
use crate::executor::decide::object::kinds::{runs_to_completion, runs_when_created};

/// The middle number of a wave.
const BEFORE: i32 = -1;
const AFTER: i32 = 1;

fn phases(id: &ObjectId, hook: &Hook, kind: DeliveryKind) -> Phases {
    match kind {
        // None runs yet, but all are looked at.
        DeliveryKind::Unknown if hook.on_install.is_empty() => hook.on_upgrade,
        DeliveryKind::Install | DeliveryKind::Unknown => hook.on_install,
        DeliveryKind::Upgrade => hook.on_upgrade,
        DeliveryKind::EarlyUpgrade => Phases {
            after: hook.on_upgrade.after || hook.on_install.after,
            ..hook.on_upgrade
        },
        // A rollback runs nothing, but takes back what the upgrade changed in the hooks that stay.
        DeliveryKind::Rollback if !runs_when_created(id) && !hook.is_deleted_on_success => {
            hook.on_upgrade
        }
        DeliveryKind::Rollback | DeliveryKind::Found => Phases::default(),
    }
}

/// Which run is planned for a hook that runs both before and after the ordinary objects.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum HookRun {
    Early,
    Late,
}

/// Gives each target its role and its wave. Returns the wave after which the plan must be made
/// again for [`HookRun::Late`], if a hook runs twice.
pub(super) fn schedule(
    targets: &mut [Target],
    delivery: Delivery,
    hook_run: HookRun,
) -> Option<Wave> {
    let is_late = hook_run == HookRun::Late;
    let mut phased: BTreeMap<i32, Vec<usize>> = BTreeMap::new();
    let mut has_second_phase = false;
    let mut lowest = 0;
    let mut highest = 0;
    for (index, target) in targets.iter_mut().enumerate() {
        let phases = target
            .hook
            .map(|hook| phases(&target.id, &hook, delivery.kind));
        if phases.is_some_and(Phases::is_empty) {
            target.role = Role::Dormant;
            continue;
        }
        let runs_again = phases.is_some_and(|it| it.before && (it.with || it.after))
            && target.settings.wave.is_none();
        has_second_phase |= runs_again;
        if phases.is_some() && runs_when_created(&target.id) && delivery.sequence != 0 {
            let run = format!(
                "{}/{}/{}",
                target.hash,
                delivery.sequence,
                runs_again && is_late
            );
            target.hash = hex::encode(&sha256(run.as_bytes())[..12]).into();
        }
        let phase = match phases {
            _ if target.settings.wave.is_some() => 0,
            Some(phases) if phases.before && !(runs_again && is_late) => BEFORE,
            Some(phases) if phases.after => AFTER,
            _ => 0,
        };
        if phase != 0 {
            phased.entry(phase).or_default().push(index);
            continue;
        }
        if let Some(wave) = target.sync_wave.filter(|_| target.settings.wave.is_none()) {
            lowest = lowest.min(wave);
            highest = highest.max(wave);
        }
        if phases.is_some() {
            target.role = Role::Hook {
                phase_end: target.apply_order.wave,
                awaits_health: true,
            };
        }
    }
    let before_ends = assign_waves(
        targets,
        phased.remove(&BEFORE).unwrap_or_default(),
        [lowest, BEFORE],
    );
    assign_waves(
        targets,
        phased.remove(&AFTER).unwrap_or_default(),
        [highest, AFTER],
    );
    // Helm cleans up after each phase, and Argo CD after the whole sync. A rule may put a hook's
    // users anywhere.
    let last = targets
        .iter()
        .filter(|it| it.role != Role::Dormant && !it.is_foundation())
        .map(|it| it.apply_order.wave)
        .max();
    for target in targets {
        let stays = target.settings.wave.is_some()
            || target.hook.is_some_and(|hook| hook.tool == Tool::ArgoCd);
        if stays
            && let Some(last) = last
            && let Role::Hook { phase_end, .. } = &mut target.role
        {
            *phase_end = last;
        }
    }
    (has_second_phase && !is_late).then_some(before_ends)
}

/// Returns the phase's last wave. Every other number is left free, for [`passed`].
fn assign_waves(targets: &mut [Target], mut hooks: Vec<usize>, [base, phase]: [i32; 2]) -> Wave {
    // Helm waits for each Job and Pod in turn, by weight and then by name. Argo CD runs those of
    // one wave together.
    let rank = |target: &Target| {
        let is_serial = runs_to_completion(&target.id)
            && target.hook.is_some_and(|hook| hook.tool == Tool::Helm);
        (
            target.hook.map(|hook| hook.weight),
            is_serial.then(|| (target.id.name.clone(), target.id.clone())),
        )
    };
    hooks.sort_by_cached_key(|index| rank(&targets[*index]));
    let steps: Vec<_> = hooks
        .chunk_by(|a, b| rank(&targets[*a]) == rank(&targets[*b]))
        .collect();
    let mut wave = [base, phase, 0];
    for step in steps {
        wave[2] += 2;
        for &index in step {
            targets[index].apply_order.wave = wave;
        }
    }
    for index in hooks {
        let target = &mut targets[index];
        let follows_apply =
            phase == AFTER && target.hook.is_some_and(|hook| hook.tool == Tool::Helm);
        target.role = Role::Hook {
            phase_end: wave,
            awaits_health: !follows_apply,
        };
    }
    wave
}

fn waves_of(targets: &[Target], phase: i32) -> impl Iterator<Item = Wave> {
    let hooks = targets
        .iter()
        .filter(|target| matches!(target.role, Role::Hook { .. }));
    hooks
        .map(|hook| hook.apply_order.wave)
        .filter(move |wave| wave[1] == phase)
}

/// Whether a hook that comes before the ordinary objects has yet to succeed, when a delivery has
/// come as far as `wave`.
pub(crate) fn awaits_hooks_before(targets: &[Target], wave: Wave) -> bool {
    waves_of(targets, BEFORE).any(|hook| hook >= wave)
}

/// Whether there are hooks after the ordinary objects, and none has started.
pub(crate) fn awaits_hooks_after(targets: &[Target], wave: Wave) -> bool {
    waves_of(targets, AFTER)
        .min()
        .is_some_and(|first| first > wave)
}

/// A place after `wave` and before any other, which records that its objects have all been Healthy.
pub(crate) fn passed([base, phase, step]: Wave) -> Wave {
    [base, phase, step | 1]
}
