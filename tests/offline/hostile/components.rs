//! Components that no compiler of Rust would make, and the cache of their code.

use std::{fs, os::unix::fs::PermissionsExt};

use anyhow::{Context, Result};
use wasm_encoder::{
    Component, ComponentExportKind, ComponentInstanceSection, ComponentSection, ConstExpr, DataSection, GlobalSection,
    GlobalType, InstanceSection, MemorySection, MemoryType, Module, ModuleArg, ModuleSection, NestedComponentSection,
    RefType, Section, TableSection, TableType, ValType,
};
use wasmparser::{Parser, Payload};

use super::{TRY, desk, orders, orders::BUDGET_SPENT};
use crate::outcome;

/// The plugin, which also instantiates this module so many times.
fn plugin_with(module: &Module, instances: usize) -> Result<Vec<u8>> {
    let (mut binary, mut section) = (orders::binary("")?, InstanceSection::new());
    let is_module = |payload: &Payload| matches!(payload, Payload::ModuleSection { .. });
    let index = Parser::new(0).parse_all(&binary).flatten().filter(is_module).count();
    (0..instances).for_each(|_| _ = section.instantiate(index as u32, None::<(&str, ModuleArg)>));
    ModuleSection(module).append_to_component(&mut binary);
    section.append_to_component(&mut binary);
    Ok(binary)
}

fn module_of(section: &impl Section) -> Module {
    let mut module = Module::new();
    module.section(section);
    module
}

pub fn memory(pages: u64, memory64: bool) -> Module {
    let memory = MemoryType { minimum: pages, maximum: None, memory64, shared: false, page_size_log2: None };
    module_of(MemorySection::new().memory(memory))
}

#[track_caller]
pub fn assert_refused(binary: &[u8], cause: &str) -> Result<()> {
    outcome(&mut desk(binary, "", "")?.weir(&TRY))?.assert_failed_with(&["hostile.wasm", cause]);
    Ok(())
}

#[test]
fn memories_tables_and_globals_all_count_as_a_plugins_memory() -> Result<()> {
    let table =
        TableType { element_type: RefType::FUNCREF, table64: false, minimum: 1 << 30, maximum: None, shared: false };
    let (mut globals, global) =
        (GlobalSection::new(), GlobalType { val_type: ValType::I32, mutable: true, shared: false });
    (0..100_000).for_each(|_| _ = globals.global(global, &ConstExpr::i32_const(0)));
    assert_refused(&plugin_with(&memory(2000, false), 3)?, BUDGET_SPENT)?;
    assert_refused(&plugin_with(&module_of(TableSection::new().table(table)), 1)?, "it ran out of memory")?;
    assert_refused(&plugin_with(&module_of(&globals), 90)?, BUDGET_SPENT)
}

#[test]
fn too_many_instances_or_memories_and_a_64_bit_memory_are_refused() -> Result<()> {
    assert_refused(&plugin_with(&Module::new(), 100)?, "instance count too high")?;
    assert_refused(&plugin_with(&memory(0, false), 4)?, "memory count too high")?;
    assert_refused(&plugin_with(&memory(0, true), 1)?, "memory64")
}

#[test]
#[ignore = "slow: ./x test --all"]
fn a_small_component_that_would_take_the_compiler_all_memory_is_refused() -> Result<()> {
    // Two bytes each, and the compiler writes out all that lies between them.
    let (mut data, mut sparse, mut images) = (DataSection::new(), memory(256, false), Component::new());
    data.active(0, &ConstExpr::i32_const(0), [1]).active(0, &ConstExpr::i32_const(15 << 20), [1]);
    sparse.section(&data);
    (0..900).for_each(|_| _ = images.section(&ModuleSection(&sparse)));
    assert_refused(&images.finish(), "compiling it takes over 2.0 GiB of memory")?;

    // Each instantiates the one inside it twice.
    let (mut nest, mut instances, mut twice) =
        (Component::new(), InstanceSection::new(), ComponentInstanceSection::new());
    nest.section(&ModuleSection(&Module::new())).section(instances.instantiate(0, None::<(&str, ModuleArg)>));
    (0..2).for_each(|_| _ = twice.instantiate(0, None::<(&str, ComponentExportKind, u32)>));
    for _ in 0..40 {
        let inner = std::mem::take(&mut nest);
        nest.section(&NestedComponentSection(&inner)).section(&twice);
    }
    assert_refused(&nest.finish(), "compiling it takes over")
}

#[test]
fn compiled_code_that_is_damaged_or_that_others_could_write_is_not_run() -> Result<()> {
    let desk = desk(&orders::binary("")?, "", "")?;
    let run = || anyhow::Ok(outcome(desk.weir(&TRY).env("XDG_CACHE_HOME", desk.0.path()))?.out);
    assert_eq!(run()?, "1\n2\n");
    let file = desk.0.path().join("weir/compiled").read_dir()?.next().context("nothing is cached")??.path();
    let (whole, mode) = (fs::read(&file)?, || anyhow::Ok(fs::metadata(&file)?.permissions().mode() & 0o777));

    let mut damaged = whole.clone();
    damaged[whole.len() / 8..whole.len() / 2].fill(0xcc);
    fs::write(&file, damaged)?;
    assert_eq!(run()?, "1\n2\n");
    assert!(fs::read(&file)? == whole);

    for (given, kept) in [(0o644, 0o644), (0o666, 0o600)] {
        fs::set_permissions(&file, fs::Permissions::from_mode(given))?;
        assert_eq!((&*run()?, mode()?), ("1\n2\n", kept));
    }
    Ok(())
}
