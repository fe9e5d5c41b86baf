//! The arguments that a test store cannot show, since it stands in for every client name.

use std::sync::Once;

use zklock_runtime::{ErrorKind, LockError, distributed_lock};

/// Registers the client `eu`, in process.
pub(crate) fn register() {
    static REGISTERED: Once = Once::new();
    REGISTERED.call_once(|| zklock_runtime::init("clients.eu.connect = 'in-process'".parse().unwrap()).unwrap());
}

#[tokio::test]
async fn client_chooses_the_registered_client() {
    #[distributed_lock(path = "/res", client = "eu")]
    async fn literal() -> Result<(), LockError> {
        Ok(())
    }
    #[distributed_lock(path = "/res", client = region)]
    async fn computed(region: String) -> Result<(), LockError> {
        Ok(())
    }
    #[distributed_lock(path = "/res")]
    async fn default() -> Result<(), LockError> {
        Ok(())
    }

    register();
    literal().await.unwrap();
    computed("eu".to_owned()).await.unwrap();
    for (outcome, name) in [(computed("mars".to_owned()).await, "mars"), (default().await, "default")] {
        let error = outcome.unwrap_err();
        assert!(error.kind() == ErrorKind::Config && error.to_string().contains(name), "{error}");
    }
}
