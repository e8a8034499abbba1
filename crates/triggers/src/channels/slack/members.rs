//! Decides who is a full member of the workspace or organisation that a Slack app is installed in.

use serde::Deserialize;

/// The response of `auth.test`.
#[derive(Deserialize)]
pub(super) struct Identity {
    pub(super) user_id: String,
    /// For an app that is installed across an organisation, this is not the id of any workspace.
    team_id: Option<String>,
    enterprise_id: Option<String>,
    #[serde(default)]
    is_enterprise_install: bool,
}

/// A user, as `users.info` describes one.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct User {
    team_id: Option<String>,
    enterprise_user: Option<EnterpriseUser>,
    deleted: bool,
    /// Whether the user is a guest.
    is_restricted: bool,
    /// Whether the user is a guest in a single channel.
    is_ultra_restricted: bool,
    is_stranger: bool,
}

#[derive(Deserialize)]
struct EnterpriseUser {
    enterprise_id: String,
    /// The organisation's workspaces that the user belongs to.
    #[serde(default)]
    teams: Vec<String>,
}

impl Identity {
    pub(super) fn has_member(&self, user: &User) -> bool {
        if user.deleted || user.is_restricted || user.is_ultra_restricted || user.is_stranger {
            return false;
        }
        let enterprise = user.enterprise_user.as_ref();
        if self.is_enterprise_install {
            let own = self.enterprise_id.as_ref().or(self.team_id.as_ref());
            return enterprise.is_some_and(|it| Some(&it.enterprise_id) == own);
        }
        let mut teams = user.team_id.iter().chain(enterprise.into_iter().flat_map(|it| &it.teams));
        teams.any(|team| Some(team) == self.team_id.as_ref())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{from_value, json};

    use super::*;

    #[test]
    fn members_are_those_of_the_workspace_or_organisation_that_has_the_app_but_not_guests() {
        let workspace = json!({"user_id": "U", "team_id": "T1", "enterprise_id": "E1"});
        let organisation = json!({
            "user_id": "U", "team_id": "E1", "enterprise_id": "E1", "is_enterprise_install": true,
        });
        let grid = |id, team| json!({"enterprise_id": id, "teams": [team]});
        for (user, expected) in [
            (json!({"team_id": "T1"}), [true, false]),
            (json!({"enterprise_user": grid("E1", "T1")}), [true, true]),
            (json!({"team_id": "T2", "enterprise_user": grid("E1", "T2")}), [false, true]),
            (json!({"team_id": "T3", "enterprise_user": grid("E2", "T3")}), [false, false]),
            (json!({"enterprise_user": grid("E1", "T1"), "is_restricted": true}), [false, false]),
            (json!({"team_id": "T1", "is_ultra_restricted": true}), [false, false]),
            (json!({"team_id": "T1", "deleted": true}), [false, false]),
            (json!({"team_id": "T1", "is_stranger": true}), [false, false]),
            (json!({}), [false, false]),
        ] {
            let found = [&workspace, &organisation].map(|identity| {
                let identity: Identity = from_value(identity.clone()).unwrap();
                identity.has_member(&from_value(user.clone()).unwrap())
            });
            assert_eq!(found, expected, "{user}");
        }
    }
}
