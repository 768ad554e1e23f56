//! What a connection last listed, kept so that a call finds its target without a search.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use amphi::{Error, Prompt, Resource, Result, Tool, model::Change};
use parking_lot::Mutex;

/// A name that a list lacks has it read again, as not all servers tell of changes, but no sooner
/// than this after the last reading. A failure stands as long.
const FRESH: Duration = Duration::from_millis(250);

/// A list that is slow to read stays fresh for this many times as long as that took, up to
/// [`LONGEST_FRESH`], so that unknown names cannot keep an upstream listing.
const REST: u32 = 20;
const LONGEST_FRESH: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Lists {
    pub tools: List<ByName<Tool>>,
    pub prompts: List<ByName<Prompt>>,
    pub resources: List<ByUri>,
}

impl Lists {
    pub fn outdate(&self, change: &Change) {
        match change {
            Change::Tools => self.tools.outdate(),
            Change::Prompts => self.prompts.outdate(),
            Change::Resources => self.resources.outdate(),
            _ => {}
        }
    }
}

/// A list as last read, until the upstream says that it has changed.
pub struct List<I> {
    kept: Mutex<Kept<I>>,
    /// Calls that need the list at once share one reading.
    reading: tokio::sync::Mutex<()>,
}

struct Kept<I> {
    index: Option<Arc<I>>,
    /// How the last reading failed, if it did, and until when that reading is fresh.
    last: Option<(Option<Error>, Instant)>,
    changes: u64,
}

impl<I> Default for List<I> {
    fn default() -> Self {
        let kept = Mutex::new(Kept { index: None, last: None, changes: 0 });
        Self { kept, reading: tokio::sync::Mutex::default() }
    }
}

impl<I: Index> List<I> {
    /// What `listing` gives, which is kept.
    pub async fn read(
        &self,
        listing: impl Future<Output = Result<Vec<I::Item>>>,
    ) -> Result<Vec<I::Item>> {
        Ok(self.indexed(listing).await?.0)
    }

    /// The item for `key`. The list is read only if what is kept does not tell.
    pub async fn find<F>(&self, key: &str, list: impl FnOnce() -> F) -> Result<Option<I::Item>>
    where
        F: Future<Output = Result<Vec<I::Item>>>,
    {
        if let Some(known) = self.known(key) {
            return known;
        }
        let _turn = self.reading.lock().await;
        match self.known(key) {
            Some(known) => known,
            None => Ok(Box::pin(self.indexed(list())).await?.1.get(key)),
        }
    }

    fn known(&self, key: &str) -> Option<Result<Option<I::Item>>> {
        let index = self.kept.lock().index.clone();
        match index.map(|index| index.get(key)) {
            Some(found) if found.is_some() || I::SERVES_UNLISTED => Some(Ok(found)),
            // Asked again under one lock, as a reading may have ended meanwhile.
            _ => {
                let kept = self.kept.lock();
                let (failure, _) = kept.last.as_ref().filter(|it| Instant::now() < it.1)?;
                let found = || Ok(kept.index.as_ref().and_then(|index| index.get(key)));
                Some(failure.clone().map_or_else(found, Err))
            }
        }
    }

    async fn indexed(
        &self,
        listing: impl Future<Output = Result<Vec<I::Item>>>,
    ) -> Result<(Vec<I::Item>, Arc<I>)> {
        let (changes, began) = (self.kept.lock().changes, Instant::now());
        let read = listing.await.map(|all| (Arc::new(I::new(&all)), all));
        let kept = &mut *self.kept.lock();
        // A list that was on its way during a change may be from before it.
        if kept.changes == changes {
            let until = Instant::now() + (began.elapsed() * REST).clamp(FRESH, LONGEST_FRESH);
            kept.last = Some(match &read {
                Ok((index, _)) => {
                    kept.index = Some(index.clone());
                    (None, until)
                }
                Err(error) => (Some(error.clone()), Instant::now() + FRESH),
            });
        }
        read.map(|(index, all)| (all, index))
    }

    fn outdate(&self) {
        let kept = &mut *self.kept.lock();
        *kept = Kept { index: None, last: None, changes: kept.changes + 1 };
    }
}

/// A list, in the form for look-up.
pub trait Index {
    type Item;

    /// What it lacks is tried all the same, so there is no need to read it again.
    const SERVES_UNLISTED: bool;

    fn new(all: &[Self::Item]) -> Self;
    fn get(&self, key: &str) -> Option<Self::Item>;
}

/// By the names that they are served under.
pub struct ByName<T>(HashMap<String, T>);

macro_rules! by_name {
    ($($item:ty),*) => {$(
        impl Index for ByName<$item> {
            type Item = $item;
            const SERVES_UNLISTED: bool = false;

            fn new(all: &[$item]) -> Self {
                // Of two with one name, lists show the first.
                Self(all.iter().rev().map(|it| (it.info().name.clone(), it.clone())).collect())
            }

            fn get(&self, name: &str) -> Option<$item> {
                self.0.get(name).cloned()
            }
        }
    )*};
}

by_name!(Tool, Prompt);

/// Resources by their URIs, and templates by their fixed text at both ends.
#[derive(Default)]
pub struct ByUri {
    exact: HashMap<String, Resource>,
    /// With their places in the list, which settle a tie.
    templates: HashMap<(String, String), Vec<(usize, Resource)>>,
    /// The lengths that those ends have.
    lengths: BTreeSet<(usize, usize)>,
}

impl Index for ByUri {
    type Item = Resource;
    const SERVES_UNLISTED: bool = true;

    fn new(all: &[Resource]) -> Self {
        let mut index = Self::default();
        for (place, resource) in all.iter().enumerate() {
            let uri = &resource.info().uri;
            index.exact.entry(uri.clone()).or_insert_with(|| resource.clone());
            if let (Some((start, _)), Some((_, end))) = (uri.split_once('{'), uri.rsplit_once('}'))
            {
                index.lengths.insert((start.len(), end.len()));
                let alike = index.templates.entry((start.into(), end.into())).or_default();
                alike.push((place, resource.clone()));
            }
        }
        index
    }

    fn get(&self, uri: &str) -> Option<Resource> {
        let exact = self.exact.get(uri).map(std::slice::from_ref);
        if let Some(found) = exact.and_then(|it| Resource::best_match(it, uri)) {
            return Some(found.clone());
        }
        let mut ends = (String::new(), String::new());
        let alike = self.lengths.iter().filter_map(|&(start, end)| {
            uri.get(..start)?.clone_into(&mut ends.0);
            uri.get(uri.len().checked_sub(end)?..)?.clone_into(&mut ends.1);
            self.templates.get(&ends)
        });
        let mut candidates: Vec<_> = alike.flatten().collect();
        candidates.sort_unstable_by_key(|(place, _)| *place);
        let candidates: Vec<_> = candidates.into_iter().map(|(_, it)| it.clone()).collect();
        Resource::best_match(&candidates, uri).cloned()
    }
}
