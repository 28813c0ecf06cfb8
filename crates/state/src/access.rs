//! What a caller may do to the cluster, and to an application.

use triply_model::access::{Action, Guarded, Listed, Proof, Subject, authorize};
use triply_proto::store::{Acl, Caller, EventApplication};

use crate::{Application, Cluster};

impl Cluster {
    pub fn is_administrator(&self, caller: &Caller) -> bool {
        self.allows(caller, Action::Administer)
    }

    pub fn may_view(&self, caller: &Caller, application: &Application) -> bool {
        self.guard(caller, application, |guarded| self.allows(caller, Action::View(guarded)))
    }

    /// As [`Self::may_view`], for an application that has been forgotten, and its ACLs with it.
    pub fn may_view_forgotten(&self, caller: &Caller, application: &EventApplication) -> bool {
        let (nobody, queue) = (Acl::default(), application.queue.as_str().into());
        let guarded = Guarded {
            id: application.id.into(),
            parent: None,
            owner: &application.user,
            proof: Proof::Proven,
            view_acl: &nobody,
            modify_acl: &nobody,
            queue_admits: &|_| self.queues().may_administer(&queue, caller),
        };
        self.allows(caller, Action::View(&guarded))
    }

    pub fn may_modify(&self, caller: &Caller, application: &Application) -> bool {
        self.guard(caller, application, |guarded| self.allows(caller, Action::Modify(guarded)))
    }

    pub fn is_owner(&self, caller: &Caller, application: &Application) -> bool {
        self.guard(caller, application, |guarded| self.allows(caller, Action::Own(guarded)))
    }

    /// Whether a second submission under this id is a repeat. One who only claimed the name could
    /// have taken the id first, and that application must not pass for the proven user's.
    pub(crate) fn is_submitter(&self, caller: &Caller, application: &Application) -> bool {
        let is_usurped = application.proof == Proof::Claimed && caller.is_proven();
        caller.name == application.user && self.is_owner(caller, application) && !is_usurped
    }

    /// Whether `caller` must not even see the application's name and tags.
    pub fn hides(&self, caller: &Caller, application: &Application) -> bool {
        application.proof == Proof::Proven && !caller.is_proven()
    }

    /// What is recorded of an application that `caller` submits.
    pub(crate) fn proof_of(&self, caller: &Caller) -> Proof {
        if self.is_at_level(2) { caller.proof() } else { Proof::Believed }
    }

    fn allows(&self, caller: &Caller, action: Action) -> bool {
        authorize(self.subject(caller), action, &self.settings().administrators)
    }

    fn subject<'a>(&self, caller: &'a Caller) -> Subject<'a> {
        if self.is_at_level(2) { caller.subject() } else { caller.subject_by_role() }
    }

    fn guard(
        &self,
        caller: &Caller,
        application: &Application,
        ask: impl FnOnce(&Guarded) -> bool,
    ) -> bool {
        let administers = |who: &Caller| self.queues().may_administer(&application.queue, who);
        ask(&Guarded {
            id: application.id,
            parent: application.parent,
            owner: &application.user,
            proof: application.proof,
            view_acl: &application.launch.view_acl,
            modify_acl: &application.launch.modify_acl,
            queue_admits: &|listed| match listed {
                Listed::ByName => administers(caller),
                Listed::AsAnyone => administers(&Caller::default()),
            },
        })
    }
}
