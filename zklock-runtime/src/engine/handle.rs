//! A client as the core knows it: what a `Client`, its clones and its locks share. With the last of them, it shuts down.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::Engine;
use crate::error::{ErrorKind, LockError};
use crate::signal::lock;
use crate::time::Wait;

pub(crate) struct Handle {
    pub(crate) engine: Arc<Engine>,
    /// Chroot and namespace, or empty.
    root: String,
    pub(crate) default_wait: Wait,
    /// What the recipes keep for this client, one value of each type.
    extensions: Mutex<Vec<Arc<dyn Any + Send + Sync>>>,
}

impl Handle {
    pub(crate) fn new(engine: Arc<Engine>, root: String, default_wait: Wait) -> Arc<Self> {
        Arc::new(Self { engine, root, default_wait, extensions: Mutex::default() })
    }

    /// Where `path`, and then `suffix`, is on the server.
    pub(crate) fn locate(&self, path: &str, suffix: &str) -> Arc<str> {
        [&self.root, path, suffix].concat().into()
    }

    /// This client's one value of the type `T`, which is made on first use.
    pub(crate) fn extension<T: Any + Default + Send + Sync>(&self) -> Arc<T> {
        let mut extensions = lock(&self.extensions);
        extensions.iter().find_map(|value| value.clone().downcast().ok()).unwrap_or_else(|| {
            let value = Arc::<T>::default();
            extensions.push(value.clone());
            value
        })
    }

    /// Whether both are the same client.
    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }

    pub(crate) fn begin_shutdown(&self) {
        self.engine.begin_shutdown();
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.begin_shutdown();
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").field("name", &self.engine.name).finish_non_exhaustive()
    }
}

/// The error of a call that comes after a shutdown.
pub(crate) fn shut_down() -> LockError {
    LockError::new(ErrorKind::Shutdown, "the client has been shut down and takes no more locks")
}
