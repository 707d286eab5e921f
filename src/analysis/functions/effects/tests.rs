//! Sequences from compilers, C libraries and the kernel, as `llvm-mc` assembles them.

use unspool_flow::Isa::{self, A32, A64, T32, X86_32, X86_64};
use unspool_flow::Offset;

use super::StackEffect::{self, DroppedCall, RetpolineCall, Usual};
use super::provenance::Surroundings;
use super::{arm, switches_stack, x86};

fn bytes(hex: &str) -> Vec<u8> {
    (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()).collect()
}

/// Of the call with which `hex` starts.
fn call_effect(isa: Isa, hex: &str, is_entry: bool) -> StackEffect {
    let code = bytes(hex);
    let target = Offset(isa.decode(&code).unwrap().target.unwrap() as u64);
    x86::call_effect(isa, |at| code.get(at.0 as usize..), Offset(0)..Offset(5), target, || is_entry)
}

fn stores(isa: Isa, hex: &str) -> bool {
    if isa.is_x86() {
        x86::stores_return_address(isa, &bytes(hex))
    } else {
        arm::stores_return_address(isa, &bytes(hex))
    }
}

/// Of the last block of a function.
fn switches(isa: Isa, before: &str, block: &str) -> bool {
    let (before, block) = (bytes(before), bytes(block));
    let may_load = if isa.is_x86() { x86::may_load_stack_pointer } else { arm::may_load_stack_pointer };
    let mut rests = std::iter::successors(Some(&block[..]), |rest| rest.get(isa.decode(rest)?.length.into()..));
    let around = Surroundings { function: &[&before[..], &block].concat(), before: &before };
    rests.any(|rest| may_load(isa, rest)) && switches_stack(isa, &block, Some(around))
}

#[test]
fn calls_whose_return_address_is_dropped() {
    // call 1f; 1: pop %ebx
    assert_eq!(call_effect(X86_32, "e8000000005b", false), DroppedCall);
    // call 1f; int3; 1: call 2f; int3; 2: add $16,%rsp
    assert_eq!(call_effect(X86_64, "e801000000cce801000000cc4883c410", false), DroppedCall);
    // 1: call 2f; pause; 2: call 3f; pause; 3: dec %rax; jnz 1b; add $256,%rsp
    assert_eq!(call_effect(X86_64, "e802000000f390e802000000f39048ffc875ed4881c400010000", false), DroppedCall);
    // call 1f; ud2; 1: lea 8(%rsp),%rsp; ret
    assert_eq!(call_effect(X86_64, "e8020000000f0b488d642408c3", true), DroppedCall);
}

#[test]
fn calls_of_functions_that_touch_their_return_address() {
    // call 1f; ret; 1: mov (%esp),%ebx; ret
    assert_eq!(call_effect(X86_32, "e801000000c38b1c24c3", true), Usual);
    // call 1f; ret; 1: pop %rdi; syscall; push %rdi; ret
    assert_eq!(call_effect(X86_64, "e801000000c35f0f0557c3", true), Usual);
    // call 1f; ret; 1: call 2f; int3; 2: add $8,%rsp; ret
    assert_eq!(call_effect(X86_64, "e801000000c3e801000000cc4883c408c3", true), Usual);
    // call 1f; ret; 1: call 2f; int3; 2: mov %rax,(%rsp); ret
    assert_eq!(call_effect(X86_64, "e801000000c3e801000000cc48890424c3", true), Usual);
    // call 1f; ret; 1: call 2f; pause; 2: dec %rax; jnz 1b; add $256,%rsp; ret
    assert_eq!(call_effect(X86_64, "e801000000c3e802000000f39048ffc875f44881c400010000c3", true), Usual);
    // call 1f; 1: jmp 1b
    assert_eq!(call_effect(X86_64, "e800000000ebfe", true), Usual);
}

#[test]
fn retpolines() {
    // call 2f; 1: pause; lfence; jmp 1b; 2: mov %r11,(%rsp); ret
    assert_eq!(call_effect(X86_64, "e807000000f3900faee8ebf94c891c24c3", false), RetpolineCall);
    // call 1f; int3; 1: mov %rax,(%rsp); jmp 2f; int3; 2: ret
    assert_eq!(call_effect(X86_64, "e801000000cc48890424eb01ccc3", false), RetpolineCall);
    // call 1f; int3; 1: mov %ecx,(%esp); mov 4(%esp),%ecx; mov %eax,4(%esp); pop %ecx; ret
    assert_eq!(call_effect(X86_32, "e801000000cc890c248b4c24048944240459c3", false), RetpolineCall);
}

#[test]
fn returns_to_stored_addresses() {
    // mov %rax,(%rsp); ret
    assert!(stores(X86_64, "48890424c3"));
    // push %rcx; xor %eax,%eax; ret
    assert!(stores(X86_64, "5131c0c3"));
    // mov %eax,4(%esp); pop %ecx; ret
    assert!(stores(X86_32, "8944240459c3"));
    // push {r0,r1}; str r0,[sp,#4]; pop {r0,pc}
    assert!(stores(T32, "03b4019001bd"));
    // str ip,[sp,#-4]!; ldr pc,[sp],#4
    assert!(stores(A32, "04c02de504f09de4"));
    // add x30, x30, #0x404; ret
    assert!(stores(A64, "de131091c0035fd6"));
}

#[test]
fn ordinary_returns() {
    // push %rbx; mov %rdi,(%rsp); pop %rbx; ret
    assert!(!stores(X86_64, "5348893c245bc3"));
    // lock orq $0,(%rsp); ret
    assert!(!stores(X86_64, "f048830c2400c3"));
    // mov %rax,(%rsp); leave; ret
    assert!(!stores(X86_64, "48890424c9c3"));
    // mov %rax,(%rsp); add $8,%rsp; ret
    assert!(!stores(X86_64, "488904244883c408c3"));
    // pop %rdi; push %rdi; ret
    assert!(!stores(X86_64, "5f57c3"));
    // str r0,[sp,#0]; pop {r0,pc}
    assert!(!stores(T32, "009001bd"));
    // str lr,[sp,#-4]!; ldr pc,[sp],#4
    assert!(!stores(A32, "04e02de504f09de4"));
    // mov x30, x1; ret
    assert!(!stores(A64, "fe0301aac0035fd6"));
}

#[test]
fn switches_of_stacks() {
    // swapcontext
    // lea 8(%rsp),%rcx; mov %rcx,0xa0(%rdi); mov %rsi,%r12; syscall | mov %r12,%rdx; mov 0xa0(%rdx),%rsp; ret
    assert!(switches(X86_64, "488d4c240848898fa00000004989f40f05", "4c89e2488ba2a0000000c3"));
    // longjmp
    // mov 0x30(%rdi),%r8; ror $17,%r8; mov %r8,%rsp; jmp *%rdx
    assert!(switches(X86_64, "", "4c8b473049c1c8114c89c4ffe2"));
    // longjmp, with its argument on the stack
    // mov 4(%esp),%eax; mov 16(%eax),%ecx; mov %ecx,%esp; jmp *%edx
    assert!(switches(X86_32, "", "8b4424048b481089ccffe2"));
    // boost.context
    // mov %rsp,%rax; mov %rdi,%rsp; jmp *%r8
    assert!(switches(X86_64, "", "4889e04889fc41ffe0"));
    // _Unwind_RaiseException
    // push %rbp; mov %rsp,%rbp; call *%rax | lea 8(%rbp,%rcx),%rcx; mov %rcx,%rsp; pop %rcx; jmp *%rcx
    assert!(switches(X86_64, "554889e5ffd0", "488d4c0d084889cc59ffe1"));
    // swapcontext
    // mov x2,sp; str x2,[x0,#432]; svc #0 | ldr x2,[x0,#432]; mov sp,x2; br x16
    assert!(switches(A64, "e203009102d800f9010000d4", "02d840f95f00009100021fd6"));
    // boost.context
    // mov x4,sp; mov sp,x0; mov x0,x4; ret x4
    assert!(switches(A64, "", "e40300911f000091e00304aa80005fd6"));
    // _Unwind_RaiseException
    // add sp,sp,x4; ret
    assert!(switches(A64, "", "ff63248bc0035fd6"));
    // longjmp
    // ldr r4,[ip],#4; eor r4,r4,r6; mov sp,r4; bx lr
    assert!(switches(T32, "", "5cf8044b84ea0604a5467047"));
    // setcontext
    // ldr sp,[r4,#84]; bx lr
    assert!(switches(A32, "", "54d094e51eff2fe1"));
}

#[test]
fn a_function_that_restores_its_own_stack_pointer() {
    // An array of variable length
    // mov %rsp,%rbx; sub %rax,%rsp; call *%rax; pop %rbx; ret | mov %rbx,%rsp; ret
    assert!(!switches(X86_64, "4889e34829c4ffd05bc3", "4889dcc3"));
    // The same, with the old value in the frame
    // mov %rsp,-56(%rbp); call *%rax | mov -56(%rbp),%rax; mov %rax,%rsp; ret
    assert!(!switches(X86_64, "488965c8ffd0", "488b45c84889c4c3"));
    // Clang's alloca
    // mov %rsp,%r14; sub %rax,%r14; mov %r14,%rsp; ret
    assert!(!switches(X86_64, "", "4989e64929c64c89f4c3"));
    // A realigned main
    // lea 4(%esp),%ecx; and $-16,%esp; push %ecx; call *%eax | pop %ecx; lea -4(%ecx),%esp; ret
    assert!(!switches(X86_32, "8d4c240483e4f051ffd0", "598d61fcc3"));
    // An epilogue
    // mov sp,x29; add sp,sp,x12; ret
    assert!(!switches(A64, "", "bf030091ff632c8bc0035fd6"));
    // A realigned frame
    // sub x9,sp,#112; and sp,x9,#-64; ret
    assert!(!switches(A64, "", "e9c301d13fe57a92c0035fd6"));
    // An array of variable length
    // mov x0,sp; str x0,[x29,#24]; blr x1 | ldr x0,[x29,#24]; mov sp,x0; ret
    assert!(!switches(A64, "e0030091a00f00f920003fd6", "a00f40f91f000091c0035fd6"));
    // A realigned frame
    // sub.w r4,r7,#24; mov sp,r4; pop {r4,pc}
    assert!(!switches(T32, "", "a7f11804a54610bd"));
    // An array of variable length
    // mov r5,sp; blx r3 | mov sp,r5; pop {r5,pc}
    assert!(!switches(A32, "0d50a0e133ff2fe1", "05d0a0e12080bde8"));
}

#[test]
fn random_bytes_end_in_an_answer() {
    unspool_fuzz::run(300, |random| {
        let code: Vec<u8> = (0..random.index(64)).map(|_| random.word() as u8).collect();
        let isa = random.pick(&[X86_32, X86_64, A64, A32, T32]);
        let (before, block) = code.split_at(code.len() / 2);
        let in_function = switches_stack(isa, block, Some(Surroundings { function: &code, before }));
        assert!(!in_function || !block.is_empty());
        x86::call_effect(X86_64, |at| code.get(at.0 as usize..), Offset(0)..Offset(5), Offset(0), || false);
        x86::stores_return_address(X86_64, &code);
        arm::stores_return_address(T32, &code);
    });
}
