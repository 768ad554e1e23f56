//! Tools as they were last listed, and the check of their output.

use std::sync::{Arc, OnceLock};

use super::Client;
use crate::{
    model::{Change, Error, Result, ToolInfo, ToolResult, quoted},
    schema::Schema,
};

pub(super) struct Listed {
    pub(super) info: ToolInfo,
    /// Compiled on first use. A schema that does not compile checks nothing.
    output: OnceLock<Option<Schema>>,
}

impl Listed {
    pub(super) fn new(info: ToolInfo) -> Arc<Self> {
        Arc::new(Self { info, output: OnceLock::new() })
    }

    /// Why `result` does not fit the tool's output schema, if it does not.
    fn misfit(&self, result: &ToolResult) -> Option<String> {
        let source = self.info.output_schema.as_ref().filter(|_| !result.is_error)?;
        let schema = self.output.get_or_init(|| Schema::compile(source).ok()).as_ref()?;
        match &result.structured {
            Some(value) => schema.check(value).err(),
            None => Some("there is none".into()),
        }
    }
}

impl Client {
    pub(super) fn listed(&self, name: &str) -> Option<Arc<Listed>> {
        self.0.tools.read().as_ref()?.get(name).cloned()
    }

    /// The tool as the server lists it now.
    pub(super) async fn relisted(&self, name: &str) -> Result<Option<Arc<Listed>>> {
        self.0.inbox.cache.outdate(&Change::Tools);
        self.tools().await?;
        Ok(self.listed(name))
    }

    /// Refuses a result that does not fit `tool`, unless the tool has changed since it was listed.
    pub(super) async fn check_output(&self, tool: &Listed, result: &ToolResult) -> Result<()> {
        let (Some(why), name) = (tool.misfit(result), &tool.info.name) else { return Ok(()) };
        let why = match Box::pin(self.relisted(name)).await {
            Ok(Some(current)) => current.misfit(result),
            _ => Some(why),
        };
        why.map_or(Ok(()), |why| {
            let name = quoted(name);
            Err(Error::internal(format!(
                "The output of tool {name} does not fit its schema: {why}"
            )))
        })
    }
}
