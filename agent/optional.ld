/* Most of an agent's memory is its own code, which the kernel maps 64 KiB or more at a time. So code that only some
   probes need, or that never runs on a node, is kept apart from the code that does. */
SECTIONS {
  .text.optional : {
    *(.text.*4zbus* .text.*LT$zbus* .text.*zvariant*)
    *(.text.*regex_* .text.*aho_corasick*)
    *(.text.*jsonpath_rust* .text.*4pest* .text.*annotate_snippets* .text.*comfy_table* .text.*clap_builder6output*)
    *(.text.*gimli* .text.*addr2line* .text.*rustc_demangle* .text.*miniz_oxide*)
    *(.text.*4sort6stable* .text.*sort4_stable* .text.*BalancingContext* .text.*7strtime* .text.*chacha20_poly1305*)
  }
} INSERT AFTER .text;
