//! A component that calls the host again and again with no loop, and so gives wasmtime no place to look at the time.

use anyhow::Result;
use wasm_encoder::{
    CanonicalOption, CodeSection, ComponentBuilder, ComponentExportKind, ComponentInstanceSection, ComponentSection,
    ComponentTypeRef, ComponentValType, EntityType, ExportKind, ExportSection, Function, FunctionSection,
    ImportSection, InstanceType, Instruction, Module, ModuleArg, PrimitiveValType, RawSection, StartSection,
    TypeBounds, TypeSection, ValType,
};

use super::{
    components::{assert_refused, memory},
    orders,
};

const PAGES: i32 = 1024;

/// Logs all of its memory some thousand times as it starts, and then traps.
fn shouter() -> Module {
    let (mut types, mut start, mut module) = (TypeSection::new(), Function::new([]), Module::new());
    types.ty().function([ValType::I32; 3], []);
    types.ty().function([], []);
    for _ in 0..10_000 {
        for argument in [0, 0, PAGES << 16] {
            start.instruction(&Instruction::I32Const(argument));
        }
        start.instruction(&Instruction::Call(0));
    }
    start.instruction(&Instruction::Unreachable).instruction(&Instruction::End);
    module.section(&types).section(ImportSection::new().import("host", "log", EntityType::Function(0)));
    module.section(FunctionSection::new().function(1)).section(&StartSection { function_index: 1 });
    module.section(CodeSection::new().function(&start));
    module
}

/// The memory is another module's, so that `log` needs no stub in between.
fn component() -> Vec<u8> {
    let (mut host, mut component) = (InstanceType::new(), ComponentBuilder::default());
    host.ty().defined_type().enum_type(["debug", "info", "warn", "error"]);
    host.export("level", ComponentTypeRef::Type(TypeBounds::Eq(0)));
    let parameters = [("level", ComponentValType::Type(1)), ("message", PrimitiveValType::String.into())];
    host.ty().function().params(parameters).result(None);
    host.export("log", ComponentTypeRef::Func(2));
    let host = component.type_instance(None, &host);
    let host = component.import("host", ComponentTypeRef::Instance(host));
    let log = component.alias_export(host, "log", ComponentExportKind::Func);

    let mut owner = memory(PAGES as u64, false);
    owner.section(ExportSection::new().export("memory", ExportKind::Memory, 0));
    let [owner, shouter] = [owner, shouter()].map(|module| component.core_module(None, &module));
    let owner = component.core_instantiate(None, owner, []);
    let memory = component.core_alias_export(None, owner, "memory", ExportKind::Memory);
    let log = component.lower_func(None, log, [CanonicalOption::Memory(memory)]);
    let host = component.core_instantiate_exports(None, [("log", ExportKind::Func, log)]);
    component.core_instantiate(None, shouter, [("host", ModuleArg::Instance(host))]);
    component.finish()
}

#[test]
#[ignore = "slow: ./x test --all"]
fn time_in_the_hosts_functions_counts_towards_a_call() -> Result<()> {
    const NESTED_COMPONENT: u8 = 4;
    // The plugin's first instance is the host's interface, and it has one inner component already.
    let mut binary = orders::binary("")?;
    RawSection { id: NESTED_COMPONENT, data: &component() }.append_to_component(&mut binary);
    let mut instances = ComponentInstanceSection::new();
    instances.instantiate(1, [("host", ComponentExportKind::Instance, 0)]);
    instances.append_to_component(&mut binary);
    assert_refused(&binary, "one call ran for over 10s")
}
