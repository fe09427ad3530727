//! Certificates and keys that flags name, and that a broker takes anew when they change: [`PemFiles`].

use std::path::PathBuf;
use std::time::Duration;

use super::read;

/// Kubernetes replaces a mounted Secret through a link, which a watch on the file would miss.
const LOOK_EVERY: Duration = Duration::from_secs(1);

/// Each with the flag that names it.
pub struct PemFiles(pub Vec<(&'static str, PathBuf)>);

impl PemFiles {
    pub fn load<T>(&self, parse: impl Fn(&[Vec<u8>]) -> anyhow::Result<T>) -> anyhow::Result<T> {
        parse(&self.read()?)
    }

    /// Loads them now, and from then on has `replace` put newer ones in the place of the first.
    pub fn follow<T: Clone + Send + 'static>(
        self,
        parse: impl Fn(&[Vec<u8>]) -> anyhow::Result<T> + Send + 'static,
        replace: fn(&T, &T),
    ) -> anyhow::Result<T> {
        let first = self.read()?;
        let loaded = parse(&first)?;
        let (in_use, mut seen, flag) = (loaded.clone(), Ok(first), self.0[0].0);
        std::thread::Builder::new().name("certificates".into()).spawn(move || {
            loop {
                std::thread::sleep(LOOK_EVERY);
                let found = self.read().map_err(|error| format!("{error:#}"));
                if found == seen {
                    continue;
                }
                seen = found.clone();
                match found.and_then(|contents| parse(&contents).map_err(|error| format!("{error:#}"))) {
                    Ok(newer) => {
                        replace(&in_use, &newer);
                        tracing::info!(flag, "took a new certificate");
                    }
                    Err(error) => tracing::warn!(flag, error, "kept the certificate in use"),
                }
            }
        })?;
        Ok(loaded)
    }

    fn read(&self) -> anyhow::Result<Vec<Vec<u8>>> {
        self.0.iter().map(|(flag, path)| read(path, flag)).collect()
    }
}
