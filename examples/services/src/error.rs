//! The service's errors, and which of them invite a retry.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use zklock_runtime::LockError;

#[derive(Debug, thiserror::Error)]
pub(crate) enum ApiError {
    #[error("there is no account {0}")]
    NoSuchAccount(i64),
    #[error("account {0} exists already")]
    AccountExists(i64),
    #[error("account {0} has too little money")]
    InsufficientFunds(i64),
    #[error("a transfer needs two different accounts")]
    SameAccount,
    #[error("a later holder of the lock has used account {0}, so nothing was changed")]
    Fenced(i64),
    /// Only [`lock_failed`] gives this.
    #[error(transparent)]
    NotStarted(LockError),
    #[error(transparent)]
    Lock(#[from] LockError),
    #[error(transparent)]
    Database(#[from] tokio_postgres::Error),
    #[error(transparent)]
    Pool(#[from] deadpool_postgres::PoolError),
}

/// The handlers' `on_lock_error`. It sees only the errors of a handler's own lock, so it can tell that nothing was done.
/// An error that comes up through `?` cannot, because the handler may have done anything before it.
pub(crate) fn lock_failed<T>(error: LockError) -> Result<T, ApiError> {
    Err(if error.body_started() { ApiError::Lock(error) } else { ApiError::NotStarted(error) })
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let (status, message) = match &self {
            Self::NoSuchAccount(_) => (StatusCode::NOT_FOUND, self.to_string()),
            Self::AccountExists(_) | Self::InsufficientFunds(_) => (StatusCode::CONFLICT, self.to_string()),
            Self::SameAccount => (StatusCode::UNPROCESSABLE_ENTITY, self.to_string()),
            Self::Fenced(_) => (StatusCode::INTERNAL_SERVER_ERROR, self.to_string()),
            // A lock error names hosts and holders, which is for the log and not for callers.
            Self::NotStarted(_) => (StatusCode::SERVICE_UNAVAILABLE, "nothing was changed; try again".into()),
            Self::Lock(_) | Self::Database(_) | Self::Pool(_) => {
                (StatusCode::INTERNAL_SERVER_ERROR, "the outcome is unknown; check the balance before a retry".into())
            }
        };
        if status.is_server_error() {
            tracing::error!(error = ?self, "{self}");
        }
        (status, message + "\n").into_response()
    }
}
