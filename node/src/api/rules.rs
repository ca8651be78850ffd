//! Reads and changes a stream's rule file.

use quayside_core::catalog::put_rules;
use quayside_core::catalog::tenants::{self, Act};
use quayside_formats::hide_urls;
use quayside_protocol::internal::{QueueRecord, catalog_command::Change};
use quayside_protocol::v1::{RuleFile, SetRulesRequest, StreamSpec};
use tonic::Status;

use super::access::Call;
use super::refused;

fn stream_spec<'a>(queue: &'a QueueRecord, name: &str) -> Result<&'a StreamSpec, Status> {
    let spec = queue.stream.as_ref().and_then(|stream| stream.spec.as_ref());
    spec.ok_or_else(|| Status::not_found(format!("{name:?} is a queue, and only a stream has rules")))
}

impl Call {
    /// `version` is 0 for the present one.
    pub fn rule_file(&self, env: &str, stream: &str, version: u64) -> Result<RuleFile, Status> {
        let (queue, catalog) = (self.queue(env, stream)?, self.catalog());
        stream_spec(&queue, stream)?;
        let files = catalog.rule_files(queue.group);
        let versions = files.keys().copied().collect();
        let version = if version == 0 { catalog.rules_version(queue.group) } else { version };
        let text = files.get(&version).map(String::as_str).or((version == 0).then_some(""));
        let text =
            text.ok_or_else(|| Status::not_found(format!("of the rules' versions, {versions:?} are kept")))?;
        // Who may edit the file needs it whole.
        let may_edit = self.token.env.is_empty() && tenants::allows(&self.token.role, Act::Administer);
        let text = if may_edit && self.need_touch().is_ok() { text.to_owned() } else { hide_urls(text) };
        Ok(RuleFile { version, text, versions })
    }

    pub async fn set_rules(&self, request: SetRulesRequest) -> Result<RuleFile, Status> {
        // Lookups reach the nodes' files and network, as a stream does.
        self.need_all_envs("change a stream's rules")?;
        let request = SetRulesRequest { env: self.env(&request.env)?, ..request };
        let (env, stream) = (request.env.clone(), request.stream.clone());
        let (before, queue) = (self.latest_catalog().await?, self.queue(&env, &stream)?);
        let mut spec = stream_spec(&queue, &stream)?.clone();
        put_rules(&mut spec, request.text.clone());
        self.check_parser(&spec.parser.unwrap_or_default()).map_err(Status::invalid_argument)?;

        // So the audit log names the version that is made, and a call that is sent twice makes one.
        let expected_version = request.expected_version.or(Some(before.rules_version(queue.group)));
        let (change, mut after) =
            (Change::SetRules(SetRulesRequest { expected_version, ..request }), (*before).clone());
        after.change(change.clone()).map_err(refused)?;
        let version = after.rules_version(queue.group);
        if after.revision > before.revision {
            let audit = self.audit(&env, "rules update", &stream, format!("version {version}"));
            self.commit(Some(change), vec![audit]).await?;
        }
        let files = after.rule_files(queue.group);
        Ok(RuleFile {
            version,
            text: files.get(&version).cloned().unwrap_or_default(),
            versions: files.keys().copied().collect(),
        })
    }
}
