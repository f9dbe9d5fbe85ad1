//! Runs the server's fuzz targets under libFuzzer. The first byte of an input picks the target.

#![no_main]

use std::path::Path;

use paddock_server::fuzz::TARGETS;

/// Puts each target's samples in the corpus, so that fuzzing starts from valid inputs.
fn write_samples() -> std::io::Result<()> {
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/decoders");
    std::fs::create_dir_all(&corpus)?;
    for (first_byte, target) in (0u8..).zip(TARGETS) {
        for (number, sample) in (target.samples)().iter().enumerate() {
            let input = [&[first_byte], &sample[..]].concat();
            std::fs::write(corpus.join(format!("{first_byte}-{number}")), input)?;
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(init: write_samples().unwrap(), |input: &[u8]| {
    if let Some((first_byte, bytes)) = input.split_first() {
        let target = TARGETS[usize::from(*first_byte) % TARGETS.len()];
        (target.run)(bytes);
    }
});
