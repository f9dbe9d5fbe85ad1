//! Every decoder under libFuzzer. An input's first byte picks the target.

#![no_main]

use paddock_server::fuzz::TARGETS;

fn write_samples() -> std::io::Result<()> {
    let corpus = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("corpus/decoders");
    std::fs::create_dir_all(&corpus)?;
    for (target, (_, samples)) in (0u8..).zip(TARGETS) {
        for (number, sample) in samples().iter().enumerate() {
            std::fs::write(
                corpus.join(format!("{target}-{number}")),
                [&[target], &sample[..]].concat(),
            )?;
        }
    }
    Ok(())
}

libfuzzer_sys::fuzz_target!(init: write_samples().unwrap(), |input: &[u8]| {
    if let Some((target, bytes)) = input.split_first() {
        TARGETS[usize::from(*target) % TARGETS.len()].0(bytes);
    }
});
