//! Random numbers, which a simulation replaces with a seeded generator.

/// A source of random numbers.
pub trait Random: Send + Sync {
    /// The next 64 random bits.
    fn u64(&self) -> u64;

    /// The next 128 random bits.
    fn u128(&self) -> u128 {
        u128::from(self.u64()) << 64 | u128::from(self.u64())
    }
}

/// The operating system's cryptographically strong generator.
#[derive(Debug)]
pub struct SystemRandom;

impl Random for SystemRandom {
    fn u64(&self) -> u64 {
        getrandom::u64().expect("the operating system has random numbers")
    }
}
