//! The files and links of an archive, as a tree.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::path::{Component, Path, PathBuf};

use crate::recording::Bytes;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

pub enum Member {
    File(Bytes),
    /// From the top of the archive.
    Link(PathBuf),
}

#[derive(Default)]
pub struct Members(BTreeMap<PathBuf, Member>);

impl Members {
    /// As in tar, a later member replaces an earlier one of its name.
    pub fn extend(&mut self, name: PathBuf, member: Option<Member>) {
        self.0.extend(member.map(|member| (name, member)));
    }

    /// Follows links. `None` if they form a loop, or the path leads out.
    fn resolve(&self, path: &Path) -> Option<PathBuf> {
        let (mut pending, mut inside, mut links): (Vec<_>, _, _) =
            (path.components().rev().collect(), PathBuf::new(), 0);
        while let Some(part) = pending.pop() {
            match part {
                Component::Normal(name) => inside.push(name),
                Component::CurDir => {}
                Component::ParentDir if inside.pop() => {}
                _ => return None,
            }
            if let Some(Member::Link(target)) = self.0.get(&inside) {
                links = Some(links + 1).filter(|links| *links <= MOST_LINKS)?;
                inside.clear();
                pending.extend(target.components().rev());
            }
        }
        Some(inside)
    }

    pub fn file(&self, path: &Path) -> Option<Bytes> {
        if let Member::File(bytes) = self.0.get(&self.resolve(path)?)? { Some(bytes.clone()) } else { None }
    }

    /// The first part of the path of each member below a folder.
    fn below(&self, path: &Path) -> impl Iterator<Item = &Path> {
        self.resolve(path).into_iter().flat_map(|folder| {
            let later = self.0.range::<Path, _>((Bound::Excluded(&*folder), Bound::Unbounded));
            later.map_while(move |(name, _)| name.strip_prefix(&folder).ok()?.iter().next().map(Path::new))
        })
    }

    pub fn is_folder(&self, path: &Path) -> bool {
        self.below(path).next().is_some()
    }

    pub fn names_in(&self, folder: &Path) -> BTreeSet<&Path> {
        self.below(folder).collect()
    }
}
