use clap::Parser;

fn main() -> anyhow::Result<()> {
    weir_torture::run(&weir_torture::Options::parse()).map(|_| println!("\nNo violation."))
}
