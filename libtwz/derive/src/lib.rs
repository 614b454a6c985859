//! `#[derive(Invariant)]` and `#[derive(BaseType)]`. libtwz exports both, and documents them at their traits.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Data, DeriveInput, Error, Expr, Fields, Member, Result, parse_macro_input, parse_quote};

#[proc_macro_derive(Invariant, attributes(twz))]
pub fn derive_invariant(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    invariant(parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

#[proc_macro_derive(BaseType, attributes(twz))]
pub fn derive_base_type(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    base_type(&parse_macro_input!(input)).unwrap_or_else(Error::into_compile_error).into()
}

fn fields(input: &DeriveInput) -> Result<&Fields> {
    match &input.data {
        Data::Struct(data) => Ok(&data.fields),
        _ => Err(Error::new(
            input.ident.span(),
            "only a struct can live in an object, which may hold any bytes",
        )),
    }
}

fn check_layout(input: &DeriveInput) -> Result<()> {
    let mut is_fixed = false;
    for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("repr")) {
        attribute.parse_nested_meta(|item| {
            if item.path.is_ident("packed") {
                return Err(
                    item.error("a packed struct cannot live in an object: its fields may be misaligned")
                );
            }
            is_fixed |= item.path.is_ident("C") || item.path.is_ident("transparent");
            // The argument of `align`.
            item.input.parse::<Option<proc_macro2::Group>>().map(drop)
        })?;
    }
    let advice = "add `#[repr(C)]`: without it the layout may change from one build to the next";
    if is_fixed { Ok(()) } else { Err(Error::new(input.ident.span(), advice)) }
}

fn invariant(mut input: DeriveInput) -> Result<TokenStream> {
    let fields = fields(&input)?.clone();
    // Naming each field's constants is also what makes the compiler check that the field is `Invariant`.
    let traits: Vec<TokenStream> = (fields.iter().map(|field| &field.ty))
        .map(|kind| quote_spanned!(kind.span()=> <#kind as ::libtwz::Invariant>))
        .collect();
    let release = Overrides::read(&input)?.release;
    let (has_release, release, members) = (release.is_some(), release.iter(), fields.members());
    check_layout(&input)?;
    input
        .generics
        .type_params_mut()
        .for_each(|parameter| parameter.bounds.push(parse_quote!(::libtwz::Invariant)));
    let (name, (parameters, arguments, bounds)) = (&input.ident, input.generics.split_for_impl());
    Ok(quote! {
        unsafe impl #parameters ::libtwz::Invariant for #name #arguments #bounds {
            const HAS_ATOMICS: ::core::primitive::bool = false #(|| #traits::HAS_ATOMICS)*;
            const OWNS: ::core::primitive::bool = #has_release #(|| #traits::OWNS)*;

            fn release(&self, _tx: &::libtwz::Tx) -> ::libtwz::Result<()> {
                #((#release)(self, _tx)?;)*
                #(#traits::release(&self.#members, _tx)?;)*
                ::core::result::Result::Ok(())
            }
        }
    })
}

/// What `#[twz(...)]` sets.
#[derive(Default)]
struct Overrides {
    id: Option<Expr>,
    version: Option<Expr>,
    name: Option<Expr>,
    release: Option<Expr>,
}

impl Overrides {
    fn read(input: &DeriveInput) -> Result<Self> {
        let mut overrides = Self::default();
        for attribute in input.attrs.iter().filter(|attribute| attribute.path().is_ident("twz")) {
            attribute.parse_nested_meta(|item| {
                let place = match item.path.get_ident().map(ToString::to_string).as_deref() {
                    Some("id") => &mut overrides.id,
                    Some("version") => &mut overrides.version,
                    Some("name") => &mut overrides.name,
                    Some("release") => &mut overrides.release,
                    _ => return Err(item.error("expected `id`, `version`, `name` or `release`")),
                };
                place.replace(item.value()?.parse()?).map_or(Ok(()), |_| Err(item.error("this is set twice")))
            })?;
        }
        Ok(overrides)
    }
}

fn base_type(input: &DeriveInput) -> Result<TokenStream> {
    if !input.generics.params.is_empty() {
        let advice =
            "every instance would get the same type ID: wrap the one that you mean in a struct of its own";
        return Err(Error::new(input.generics.span(), advice));
    }
    let (fields, overrides, ident) = (fields(input)?, Overrides::read(input)?, &input.ident);
    let layout = fields.members().zip(fields).map(|(member, field)| {
        let label = match &member {
            Member::Named(name) => name.unraw().to_string(),
            Member::Unnamed(position) => position.index.to_string(),
        };
        let kind = &field.ty;
        quote!(.text(#label).number(::core::mem::offset_of!(Self, #member)).number(::core::mem::size_of::<#kind>()))
    });
    let (label, start) = (ident.unraw().to_string(), quote!(::libtwz::object::Fingerprint::EMPTY));
    let name = overrides.name.unwrap_or_else(|| parse_quote!(#label));
    let id = overrides.id.unwrap_or_else(|| parse_quote!(#start.text(<Self as ::libtwz::BaseType>::NAME).0));
    let version = overrides.version.unwrap_or_else(|| parse_quote!(#start #(#layout)* .0));
    Ok(quote! {
        impl ::libtwz::BaseType for #ident {
            const ID: ::core::primitive::u64 = #id;
            const VERSION: ::core::primitive::u64 = #version;
            const NAME: &'static ::core::primitive::str = #name;
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_type_with_no_fixed_layout_is_refused_with_the_reason() {
        let cases: [(DeriveInput, &str); 4] = [
            (parse_quote! { struct A(u8); }, "add `#[repr(C)]`"),
            (parse_quote! { #[repr(align(8))] struct A(u8); }, "add `#[repr(C)]`"),
            (parse_quote! { #[repr(C, packed(2))] struct A(u8); }, "misaligned"),
            (parse_quote! { #[repr(C)] enum A { B } }, "only a struct"),
        ];
        for (input, reason) in cases {
            assert!(invariant(input).unwrap_err().to_string().contains(reason), "{reason}");
        }
    }

    #[test]
    fn a_base_that_would_be_ambiguous_is_refused_with_the_reason() {
        let cases: [(DeriveInput, &str); 3] = [
            (parse_quote! { struct A<T>(T); }, "same type ID"),
            (parse_quote! { #[twz(id = 1, id = 2)] struct A; }, "twice"),
            (parse_quote! { #[twz(size = 1)] struct A; }, "expected `id`"),
        ];
        for (input, reason) in cases {
            assert!(base_type(&input).unwrap_err().to_string().contains(reason), "{reason}");
        }
    }
}
